# bert-flax run configs/basque/students.yaml
# Students of the blend that `init` builds in an hour. They take about 50 min more on 2 cores.
extends: init-ner-1h.yaml

systems:
  small: {teacher_words: 400000}
  from-ours: {type: bert, teacher: best, teacher_words: 400000, seeds: 1}
  students: {type: blend, of: [small, from-ours, perceptron]}
