# A real model small enough for two CPU cores.
limit: 28
target:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  # A model this small cannot use option letters.
  scoring: cloze
  # That of LLaMA-Factory's `smollm2` template.
  system_prompt: You are a helpful AI assistant named SmolLM, trained by Hugging Face.
search:
  budget: 20
judge: none
train:
  # Two rows for a story, in 8 GB.
  cutoff: 3500
  # A round has only some sixty steps.
  arguments: {learning_rate: 3.0e-4, warmup_steps: 2}
play:
  valid_stories: 15
