"""Write one of scikit-image's photographs as a 224 x 224 PPM file, which needs no decoder."""

import sys

from PIL import Image, ImageOps
from skimage import data

CREDIT = "Chelsea the cat, by Stefan van der Walt (CC0), from scikit-image"

if __name__ == "__main__":
    photograph = ImageOps.fit(Image.fromarray(data.chelsea()), (224, 224), Image.Resampling.BICUBIC)
    photograph.save(sys.argv[1], format="PPM")
    print(f"{sys.argv[1]}: {CREDIT}")
