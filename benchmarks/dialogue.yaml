# The reference model as annotator, target and judge.
target: &reference
  model: ibm-granite/granite-3.3-2b-instruct
  system_prompt: You are a helpful assistant.
  answer_prefix: ""
judge: *reference
