// Whether prediction sets and abstention keep their promises.

import { picture } from "../charts/picture.js";
import { badge, facts } from "../ui/blocks.js";
import { percent, range, short } from "../ui/format.js";

function against(target, interval) {
  const mark =
    interval.high < target
      ? badge("caution", "Below the target")
      : badge("good", "In line with the target");
  return [`${percent(interval.estimate)} (${range(interval, percent)}) `, mark];
}

export const sets = ({ sets: found }) =>
  found &&
  picture(
    {
      title: "Prediction sets",
      about: `A row's set should hold its true class ${percent(found.target)} of the time.`,
    },
    facts({
      Coverage: against(found.target, found.coverage_interval),
      "Mean over classes": percent(found.balanced_coverage),
      "Classes in a set": `${short(found.mean_size)} on average`,
      "Sets of one class": percent(found.single),
      "Empty sets": percent(found.empty),
    }),
  );

export const abstention = ({ abstention: found }) =>
  found &&
  picture(
    {
      title: "Handing over to a person",
      about: `Rows that are not flagged should be ${percent(found.target)} accurate.`,
    },
    facts({
      "Rows flagged": percent(found.flagged),
      "Accuracy of the rest": found.accuracy && against(found.target, found.accuracy),
    }),
  );
