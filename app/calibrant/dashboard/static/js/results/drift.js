// The kinds of drift, in plain words.

export const DRIFTS = {
  none: {
    label: "No drift found",
    tone: "good",
    color: "var(--before)",
    words: "The outputs cannot be told from those of the reference.",
  },
  class_mix: {
    label: "The class mix has changed",
    tone: "caution",
    color: "var(--third)",
    words:
      "A new class mix explains the change, and a version can be adapted to it without labels.",
  },
  other: {
    label: "The inputs have changed",
    tone: "bad",
    color: "var(--bad)",
    words: "No class mix explains the change. Label some of these rows, and fit on them.",
  },
};
