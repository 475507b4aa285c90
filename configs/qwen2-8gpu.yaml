# Qwen2-7B-Instruct and its 72B judge on one node of 8 x 80 GB GPUs. Never yet run on such a node.
# Each `weights` is a hub name or a local folder, such as /models/Qwen2-7B-Instruct.
target:
  model: http://127.0.0.1:8000/v1
  weights: Qwen/Qwen2-7B-Instruct
judge:
  model: http://127.0.0.1:8100/v1
  weights: Qwen/Qwen2-72B-Instruct
search:
  budget: 200
train:
  recipe: full
  template: qwen
  cutoff: 4096
