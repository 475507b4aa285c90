# The largest judge that two CPU cores can run.
judge:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  system_prompt: You are a careful reader.
  attempts: 2
  max_tokens: 160
  repairs: 1
