# The reference model as a judge, within what two CPU cores can run.
judge:
  model: ibm-granite/granite-3.3-2b-instruct
  system_prompt: You are a careful reader.
  planted: 16
  doubtful: 0
  attempts: 2
  repairs: 1
  rationales: 0.15
