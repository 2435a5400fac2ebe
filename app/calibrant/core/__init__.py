"""The mathematics, on the Array API: numpy serves it and torch fits it. No I/O, no HTTP."""
