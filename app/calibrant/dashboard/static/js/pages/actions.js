// Changes that the user confirms first: promoting a version, and deleting something.

import { refresh } from "../navigation.js";
import { takes } from "../results/version.js";
import { button, confirm, toast } from "../ui/controls.js";
import { capital, versionName } from "../ui/format.js";

/**
 * `live` is the number of the version that the page shows as live. If another is live by now, the
 * server refuses. `verb` is "Promote" or "Roll back to".
 */
export function promoteButton(own, live, number, classes, { verb = "Promote", text } = {}) {
  const name = versionName(number);
  async function promote() {
    const records = await Promise.all([number, live].map((each) => own.get(["versions", each])));
    const [next, current] = records.map(takes);
    const consequence =
      `From now on it answers every request that names no version, in place of ${versionName(live)}.` +
      (next === current ? "" : ` It takes ${next}, where ${versionName(live)} takes ${current}.`);
    if (!(await confirm(`${verb} ${name}?`, consequence, "Make it live"))) return;
    try {
      await own.put("live", { version: number, expected: live });
      toast("good", `${capital(name)} is live.`);
    } catch (error) {
      if (error.code !== "live_changed") throw error;
      toast("caution", `Nothing was changed. ${error.message}`);
    }
    refresh();
  }
  return button(`${classes}.writes`, text ?? `${verb} ${name}`, promote, `${verb} ${name}`);
}

export function deleteButton(
  own,
  path,
  what,
  consequence,
  { then = refresh, text = "Delete" } = {},
) {
  async function remove() {
    const warning = `${consequence} This cannot be undone.`;
    if (!(await confirm(`Delete ${what}?`, warning, "Delete", "bad"))) return;
    await own.delete(path);
    toast("plain", `Deleted ${what}.`);
    then();
  }
  return button("quiet.bad.writes", text, remove, `Delete ${what}`);
}
