"""Small videos for the tests."""

import cv2
import numpy as np


def write_video(path, frames, rate=10, codec="MJPG"):
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), rate, size)
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def reddening(count):
    """Frames whose level of red is five times their number, with noise in the blue."""
    frames = np.zeros((count, 48, 64, 3), np.uint8)
    frames[..., 0] = 5 * np.arange(count)[:, None, None]
    frames[..., 2] = np.random.default_rng(0).integers(100, 140, frames.shape[:3])
    return frames
