"""The papers' figures, redrawn at our scale from the files of `assets/gallery`."""
