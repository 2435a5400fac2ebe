// The kinds of drift, and the states that the Prometheus alerts fire on, in plain words.

const state = (label, tone, color, words) => ({ label, tone, color, words });

export const STATES = {
  withheld: state(
    "No estimate",
    "bad",
    "var(--text)",
    "The model is stuck, or its outputs are too unlike the reference to judge.",
  ),
  accuracy_dropped: state(
    "Accuracy has dropped",
    "bad",
    "var(--bad)",
    "The accuracy is surely below that on the reference.",
  ),
  outputs_changed: state(
    "The outputs have changed",
    "bad",
    "var(--caution)",
    "No change of class prior explains it. Check the checkpoint and its inputs, or label some of these rows.",
  ),
  class_mix_changed: state(
    "The class prior has changed",
    "caution",
    "var(--third)",
    "This is label shift, and a version can be adapted to it without labels.",
  ),
};

export const DRIFTS = {
  none: state(
    "No drift found",
    "good",
    "var(--before)",
    "The outputs cannot be told from those of the reference.",
  ),
  class_mix: STATES.class_mix_changed,
  other: STATES.outputs_changed,
};

const STEADY = state("No alert", "good", "var(--before)", "Nothing here would fire an alert.");
const UNTESTED = state("Not tested", "plain", "var(--line-strong)", "");

/** A traffic window's states, the gravest first. There is always one. */
export function statesOf(window) {
  const found = Object.keys(STATES).filter((key) => window.states.includes(key));
  return found.length ? found.map((key) => STATES[key]) : [window.accuracy ? STEADY : UNTESTED];
}
