# The published front end and network, with a causal context.
name: paper
profile: paper
scenes: {hours: 4, seed: 2}
steps: 3000
batch: 16
crop_scores: 20
learning_rate: 0.001
threshold: 0.35
