"""The public methods of `Fit`, a class for each subject. What they compute lies in the modules of `results`."""
