"""The window: the measurements, a button and the estimate."""

import asyncio

import toga

from estimator.estimate import estimate


class EstimatorApp(toga.App):
    def startup(self) -> None:
        self.measurements = toga.TextInput(value="9.8 10.1 9.9 10.3 10.0 14.2", margin=10)
        self.button = toga.Button("Estimate", on_press=self.fit, margin=10)
        self.result = toga.Label("", margin=10)
        content = toga.Column(children=[self.measurements, self.button, self.result])
        self.main_window = toga.MainWindow(content=content)
        self.main_window.show()

    async def fit(self, widget: toga.Widget) -> None:
        self.button.enabled = False  # Pyro runs one model at a time.
        try:
            values = [float(word) for word in self.measurements.value.split()]
            low, median, high = await asyncio.to_thread(estimate, values)
            self.result.text = f"{median:.4g}, and with 90% probability {low:.4g} to {high:.4g}"
        except ValueError as error:
            self.result.text = str(error)
        finally:
            self.button.enabled = True
