# Qwen2-7B-Instruct and its 72B judge on one node of 8 x 80 GB GPUs. It has never run on such a node.
# Each `weights` is a hub name or a local folder, such as /models/Qwen2-7B-Instruct.
judge:
  model: http://127.0.0.1:8100/v1
  weights: Qwen/Qwen2-72B-Instruct
  gpus: 4
target:
  # One replica on each of the other four GPUs.
  model: http://127.0.0.1:8000/v1,http://127.0.0.1:8001/v1,http://127.0.0.1:8002/v1,http://127.0.0.1:8003/v1
  weights: Qwen/Qwen2-7B-Instruct
search:
  budget: 200
train:
  recipe: full
  template: qwen
  cutoff: 4096
serve:
  manage: true
  # Looked for in .venv-vllm and on PATH. A path works too, as in [/opt/vllm/bin/vllm, serve].
  command: [vllm, serve]
play:
  time_limit: 47h
  fill: true
  plain_sft: true
  workflows: [direct, rotate, reason]
