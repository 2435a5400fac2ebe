// Changing which version is live.

import { refresh } from "../navigation.js";
import { button, confirm, toast } from "../ui/controls.js";
import { capital, versionName } from "../ui/format.js";

/** `verb` is "Promote" or "Roll back to". */
export function promoteButton(
  { own },
  version,
  classes,
  verb = "Promote",
  text = `${verb} ${versionName(version.version)}`,
) {
  const name = versionName(version.version);
  async function promote() {
    const live = await own.get("live");
    const consequence = [
      `From now on it answers every request that names no version, in place of ${versionName(live.version)}.`,
      version.needs_features &&
        "It predicts from features only, so requests that send logits will be refused.",
    ];
    if (!(await confirm(`${verb} ${name}?`, consequence.filter(Boolean).join(" "), "Make it live")))
      return;
    await own.put("live", { version: version.version });
    toast("good", `${capital(name)} is live.`);
    refresh();
  }
  return button(`${classes}.writes`, text, promote, `${verb} ${name}`);
}
