"""What ALA, MLA and 1vs1 share: each has one number, γ, that favours the rarer classes."""
