# The baseline of DCASE 2018's task 2, for clips with labels of your own.
task: tagger
name: tagger
steps: 1000
batch: 64
