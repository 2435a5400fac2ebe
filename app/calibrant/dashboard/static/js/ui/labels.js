// The label of the control for each parameter of the API, so that a refusal can name the control.

export const LABELS = {
  input: "Outputs are",
  outputs: "Output columns",
  labels: "Label column",
  labels_are: "Labels are",
  out_of_scope: "Out-of-scope label",
  weights: "Weight column",
  groups: "Group column",
  amounts: "Amount column",
  segments: "Segment columns",
  replace: "Replace the stored dataset",
  reference: "Labelled reference",
  objective: "Objective",
  prior: "Class prior in deployment",
  coverage: "Prediction sets: coverage",
  coverage_by: "Coverage holds",
  target_accuracy: "Abstention: target accuracy",
  target: "Operating point",
  confidence: "Confidence",
  inherit: "Keep the live version's settings",
};

/** These are also the names of arrays, which is what a message means by them between backticks. */
const ARRAYS = ["input", "outputs", "labels", "weights", "groups", "amounts", "segments"];

/** "say input=logits" and "labels=COLUMN,...", but not Python's "labels=y)". */
const PARAMETER = /(\b(?:[Ss]ay|pass) )?`?\??\b([a-z_]+)=([\w-]+)(?![\w)-])(?:,\.\.\.)?`?/g;
const FIELD = /`([a-z_]+)(?:\.\w+)?`( false)?/g;

/** A message of the server, with the controls on screen in place of the API's parameters. */
export function namingControls(message) {
  function parameter(text, verb, key, value) {
    if (!Object.hasOwn(LABELS, key) || /^[a-z]$/.test(value)) return text;
    const isPlaceholder = /^(COLUMN|NAME|LABEL|true)$/.test(value);
    const use = verb ? (verb === "Say " ? "Use " : "use ") : "";
    return `${use}“${LABELS[key]}${isPlaceholder ? "" : `: ${value}`}”`;
  }
  const field = (text, key, off) =>
    Object.hasOwn(LABELS, key) && !ARRAYS.includes(key)
      ? `“${LABELS[key]}”${off ? " turned off" : ""}`
      : text;
  return message.replace(PARAMETER, parameter).replace(FIELD, field);
}
