"""What a fit is given: checked outputs, labelled rows, class priors and the model's spec."""
