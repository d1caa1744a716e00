"""Write one of scikit-image's photographs as a PPM file, which needs no decoder."""

import sys

from PIL import Image
from skimage import data

CREDIT = "Chelsea the cat, by Stefan van der Walt (CC0), from scikit-image"

if __name__ == "__main__":
    Image.fromarray(data.chelsea()).save(sys.argv[1], format="PPM")
    print(f"{sys.argv[1]}: {CREDIT}")
