# bert-flax run configs/basque/paper.yaml
# Every model and table of Agerri et al. (2020). docs/tpu.md runs it on TPUs,
# and docs/method.md lists where this differs from the paper.
# Published test scores of BERTeus: topic 76.77, sentiment 78.10, POS 97.76, NER 87.06.
#
# The paper's corpus was not released. Put your own text and the official vectors under data/.
language: eu
output: ../../runs/basque
seed: 0

corpus:
  sources:                                                  # million tokens in the paper: 224.6
    - {name: wikipedia, path: ../../data/text/wikipedia}    # 35
    - {name: berria, path: ../../data/text/berria}          # 81
    - {name: eitb, path: ../../data/text/eitb}              # 28
    - {name: argia, path: ../../data/text/argia}            # 16
    - {name: local-news, path: ../../data/text/local-news}  # 64.6
  held_out: 0.002

vocab: {size: 50000, character_coverage: 0.9995, lossless: false}  # the rarest become [UNK]

bert:
  model:
    layers: 12
    hidden: 768
    heads: 12
    feed_forward: 3072
    positions: 512
    activation: gelu_new
    dropout: 0.1
    norm_epsilon: 1e-12
  batch_size: 256
  phases:
    - {length: 128, steps: 900000}  # on a TPU v2
    - {length: 512, steps: 100000}  # on a TPU v3
  masking: {rate: 0.15, whole_words: true}
  optimizer:
    learning_rate: 1e-4
    warmup_steps: 10000
    beta1: 0.9
    beta2: 0.999
    epsilon: 1e-6
    weight_decay: 0.01
    clip_norm: 1.0
    bias_correction: false
  checkpoint: {every_steps: 1000}
  log_every: 100

fasttext:
  method: cbow
  position_weights: true
  dim: 300
  epochs: 5
  learning_rate: 0.05
  window: 5
  negatives: 5
  min_count: 5
  min_ngram: 3
  max_ngram: 6
  buckets: 2000000
  subsampling: 1e-4

flair: {hidden: 2048, length: 250, batch_size: 100, epochs: 5}  # 48 hours each way on a Titan V

tasks:
  topic: {benchmark: bhtc, augment: false}  # version 2; the paper used version 1
  sentiment: {benchmark: bec, augment: false}  # in place of the paper's Behagune
  pos: {benchmark: ud-basque, augment: false}
  ner: {benchmark: eiec, augment: false}

systems:
  # As in the paper, `truncate` trains on only the start of a long text.
  # The official vectors are at fasttext.cc. flair downloads its own models.
  fasttext-wiki: {type: fasttext, model: ../../data/vectors/wiki.eu.bin, truncate: true}
  fasttext-crawl: {type: fasttext, model: ../../data/vectors/cc.eu.300.bin.gz, truncate: true}
  fasttext: {type: fasttext, truncate: true}
  flair-official: {type: flair, model: eu, truncate: true}
  flair: {type: flair, truncate: true}
  # By default, topic and sentiment get rate 2e-5 and batch 16, POS and NER 5e-5 and 8.
  bert: {type: bert, epochs: 3, truncate: true}
  mbert: {type: bert, model: google-bert/bert-base-multilingual-cased, epochs: 3, truncate: true}
  majority: {type: majority}
  tfidf: {type: tfidf, tasks: [topic]}
  svm: {type: svm, tasks: [sentiment]}
  bpemb: {type: bpemb, tasks: [pos]}
  perceptron: {type: perceptron, clusters: true, tasks: [ner]}

seeds: 5
