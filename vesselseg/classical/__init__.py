"""Segmentation with no model: Hessian, Frangi, Otsu and brain masks."""
