# Trains a small neural network. It uploads its code, needs only Python, and draws a progress bar.
name: train

resources:
  infra: local

workdir: examples/spirals   # From the folder that you run skytui in.

envs:
  EPOCHS: 30
  LEARNING_RATE: 0.03

run: python3 train.py --epochs "$EPOCHS" --rate "$LEARNING_RATE"
