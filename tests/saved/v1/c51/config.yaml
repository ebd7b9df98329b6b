data:
  path: [../logs.parquet]
  format: table
  episode: [id]
  order: [step]
  features: [x, plan, gap, flag, vector, profile, tags, code]
  categorical: [code]
  encoding: {}
  action: action
  actions: null
  allowed_actions: allowed
  action_features: null
  reward: reward
  metrics: []
  propensity: propensity
  assume_unconfounded: false
  terminal: done
  truncated: null
  episode_end: null
  inactive_after: null
  next_features: []
  next_action: null
  next_allowed_actions: null
  time_gap: null
  group: []
  split: {validation: 0.1, test: 0.2, seed: 0, test_from: null}
  on_bad_rows: error
  memory_limit: 1073741824
  cache_dir: null
gamma: 0.9
time_unit: null
n_step: 1
trainer:
  type: c51
  target: max
  double: true
  tau: 0.02
  reward_boost: {}
  bcq_threshold: 0.0
  cql_weight: null
  extrapolation_weight: 0.5
  optimizer: adam
  lr: 0.01
  schedule: cosine
  warmup: 0
  weight_decay: 0.0
  max_grad_norm: 10.0
  accumulate: 1
  atoms: 5
  v_min: null
  v_max: null
network:
  type: mlp
  dueling: false
  hidden: [8]
  embedding: 4
policy: {temperature: 0.0}
run:
  dir: .
  steps: 20
  batch_size: 32
  seed: 0
  device: auto
  threads: null
  precision: fp32
  compile: false
  checkpoint_every: 1000
  keep_checkpoints: 3
  log_every: 100
  validate_every: 20
  select: best
  patience: null
  evaluate: true
  init_from: null
  observers: []
