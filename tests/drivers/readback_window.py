"""The SLM's window process, with one more request that reads the displayed pixels back."""

from PyQt6.QtGui import QImage

from drivers.pluto import window


def read_pixels(server):
    image = server._window.screen().grabWindow(server._window.winId()).toImage()
    image.convertTo(QImage.Format.Format_RGBX8888)
    return image.constBits().asstring(image.sizeInBytes()), image.height(), image.width()


if __name__ == "__main__":
    window.WindowServer.read_pixels = read_pixels
    window.main()
