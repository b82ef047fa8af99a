# The paper's network, optimiser and length, on our examples and loss. No weights are shipped for it.
network: paper
training:
  - {files: "ds000011_*", share: 3}
  - {files: "ds002748_*", share: 3, stripped: true}
  - {files: "openms_*", share: 3}
  - {files: "openms3d_*", share: 2, stripped: true}
  - {files: "mslesseg_*", share: 1, stripped: true}
validation:
  - {files: "ds000011_sub-12_*"}
  - {files: "ds002748_sub-32_*", stripped: true}
steps: 300000
optimiser: adam
schedule: cosine
learning_rate: 0.0004
final_learning_rate: 0.000002
scalar_rate: 1
gradient_clip: 1
pool_size: 1024
