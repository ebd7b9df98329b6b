# trainer.cql_weight: States do not recur, so the ensemble's pessimism guards untried actions.
# trainer.lr: The ensemble's networks are small, and train for few steps.
# trainer.tau: The ensemble's networks are small, and train for few steps.
data:
  path: [../logs.parquet]
  format: table
  episode: [id]
  order: [step]
  features: [x, plan, gap, flag, vector, profile, tags, code]
  categorical: [code]
  encoding: {}
  history: null
  action: action
  actions: null
  allowed_actions: allowed
  action_features: null
  reward: reward
  metrics: []
  extras: []
  adjust_for: []
  propensity: propensity
  weight: null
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
  split: {validation: 0.1, test: 0.2, seed: 0, test_from: null, folds: null, by: group}
  on_bad_rows: error
  memory_limit: 1073741824
  cache_dir: null
gamma: 0.9
time_unit: null
evaluation:
  min_lift: 0.0
  segments: []
n_step: 1
trainer:
  type: qr_dqn
  plain: false
  target: max
  double: true
  tau: 0.1
  target_update_every: 1
  reward_boost: {}
  bcq_threshold: 0.0
  cql_weight: 0.0
  extrapolation_weight: 0.5
  optimizer: adam
  lr: 0.01
  schedule: cosine
  warmup: 0
  weight_decay: 0.0
  max_grad_norm: 10.0
  accumulate: 1
  quantiles: 5
  huber_delta: null
network:
  type: ensemble
  dueling: true
  hidden: [2]
  embedding: 16
  advantages:
  - {penalty: 0.002, sharp: false, prior: 0.5}
  - {penalty: 0.1, sharp: false, prior: 4.0}
  - {penalty: 0.28, sharp: false, prior: 28.0}
  - {penalty: 0.09, sharp: true, prior: 2.0}
  - {penalty: 0.17, sharp: true, prior: 10.0}
  - {penalty: 0.3, sharp: true, prior: 25.0}
  - {penalty: 5.0, sharp: false, prior: 30.0}
  values:
  - {penalty: 0.002, sharp: false, prior: 1.0}
  - {penalty: 0.15, sharp: false, prior: 30.0}
  - {penalty: 0.25, sharp: true, prior: 70.0}
  pessimism: 1.0
policy:
  temperature: 0.0
  risk: null
  epsilon: 0.0
  max_share: {}
  budget: {}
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
  validate_every: 10
  select: best
  patience: null
  evaluate: true
  init_from: null
  observers: []
