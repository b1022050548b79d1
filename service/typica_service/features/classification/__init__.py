"""Labels and the classifier: accepting labels, correcting them, editing classes, training, and classifying."""
