# lm_eval --model hf --model_args pretrained=MODEL --apply_chat_template \
#   --include_path THIS_FOLDER --tasks explore_items
task: explore_items
custom_dataset: !function explore_items.load
test_split: test
output_type: multiple_choice
description: system
doc_to_text: prompt
doc_to_choice: replies
doc_to_target: label
target_delimiter: ""
num_fewshot: 0
process_results: !function explore_items.marks
metric_list:
  - metric: acc
    aggregation: !function explore_items.accuracy
    higher_is_better: true
  - metric: stderr_by_story
    aggregation: !function explore_items.stderr_by_story
    higher_is_better: false
metadata:
  version: 1
