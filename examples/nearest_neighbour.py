"""Labels each Fashion-MNIST test image with the label of the nearest training image."""

import plait

FOLDER = "/usr/share/datasets/fashion-mnist"

known_images, known_labels = plait.mnist_dataset(FOLDER).read(range(5000))
images, labels = plait.mnist_dataset(FOLDER, train=False).read(range(200))

known = plait.placeholder("float32", [None, 1, 28, 28], name="known")
image = plait.placeholder("float32", [1, 28, 28], name="image")
nearest = plait.argmin(plait.sum(abs(known - image), (1, 2, 3)))
guess = plait.take(known_labels, nearest)

with plait.Session() as session:
    guesses = [session.run(guess, {known: known_images, image: x}) for x in images]
print(f"accuracy: {(labels.numpy() == guesses).mean():.2%}")
