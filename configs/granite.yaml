# The reference model: the smallest we know that reads a story and uses option letters.
# On a CPU it takes 5 GB in bfloat16, or 11 GB in float32.
target:
  model: ibm-granite/granite-3.3-2b-instruct
  scoring: letter
  # Its template's own, without the dates.
  system_prompt: You are Granite, developed by IBM. You are a helpful AI assistant.
  # Letters hold 99% of its next token as it is.
  answer_prefix: ""
judge: none
train:
  template: granite3
