"""The drift study: arms of training in; figures and a verdict on each finding out."""
