# Fine-tunes the shipped model on a site's own recordings, in a few minutes.
name: site
start_from: default
scenes: {hours: 3, speech: false}
steps: 1000
learning_rate: 0.0003
