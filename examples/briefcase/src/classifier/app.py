"""The window: a button, the picture and its labels."""

import asyncio

import toga
from PIL import Image

from classifier.classify import Classifier


class ClassifierApp(toga.App):
    def startup(self) -> None:
        self.classifier = Classifier()
        self.picture = toga.ImageView(flex=1)
        self.result = toga.Label("", margin=10)
        self.on_phone = toga.platform.current_platform in ("iOS", "android")
        action = "Take a photograph" if self.on_phone else "Open a picture"
        self.button = toga.Button(action, on_press=self.classify, margin=10)
        content = toga.Column(children=[self.button, self.picture, self.result])
        self.main_window = toga.MainWindow(content=content)
        self.main_window.show()

    async def classify(self, widget: toga.Widget) -> None:
        try:
            picture = await self.ask_for_picture()
            if picture is None:
                return
            # The model releases the GIL, so the window stays responsive.
            guesses = await asyncio.to_thread(self.classifier.classify, picture)
        except OSError as error:  # No permission for the camera, or a file that is no picture.
            self.result.text = str(error)
            return
        self.picture.image = picture.convert("RGB")
        self.result.text = "\n".join(f"{chance:.0%}  {label}" for label, chance in guesses)

    async def ask_for_picture(self) -> Image.Image | None:
        if self.on_phone:
            await self.camera.request_permission()
            photograph = await self.camera.take_photo()
            return photograph.as_format(Image.Image) if photograph else None
        path = await self.main_window.dialog(toga.OpenFileDialog("Open a picture"))
        return Image.open(path) if path else None
