// Deleting something, once the user has confirmed it.

import { refresh } from "../navigation.js";
import { button, confirm, toast } from "../ui/controls.js";

export function deleteButton(
  own,
  path,
  what,
  consequence,
  { then = refresh, text = "Delete" } = {},
) {
  async function remove() {
    if (
      !(await confirm(`Delete ${what}?`, `${consequence} This cannot be undone.`, "Delete", "bad"))
    )
      return;
    await own.delete(path);
    toast("plain", `Deleted ${what}.`);
    then();
  }
  return button("quiet.bad.writes", text, remove, `Delete ${what}`);
}
