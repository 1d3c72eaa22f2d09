"""Which layer knows that a value was never given, whether that transfers, and if it is used."""
