# tinykiln build nightly.yaml    trains and builds once
# tinykiln serve nightly.yaml    does so whenever a file arrives in `digits`
name: digits
data: digits
split: {by: hash}    # A row keeps its split, so no night tests on what an earlier one trained on.
preprocess: [standardize]
train: [python, train.py, "{prepared}", "{model}", "{seed}"]
gates: {min_accuracy: 0.85, max_regression: 0.01}
history: 10
upload: firmware     # or s3://bucket/folder
schedule: {on_change: true}
