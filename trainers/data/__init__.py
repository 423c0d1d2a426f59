"""Cases, patch sampling, warping and augmentation."""
