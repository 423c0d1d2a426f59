"""Training datasets: layouts, dataset.json, splits and checks of labels."""
