# Names the caller. On the corpus this is the shipped model; on your own labels it is yours.
task: taxa
name: taxa
steps: 2500
batch: 64
threshold: 0.55
