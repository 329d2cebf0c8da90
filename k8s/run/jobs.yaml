# Written by `splitrange deploy`.
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-split-server
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: split-server
spec:
  backoffLimit: 6
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions:
      - type: DisruptionTarget
        status: 'True'
    - action: FailJob
      onExitCodes:
        operator: In
        values:
        - 1
        - 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: splitrange
        app.kubernetes.io/instance: demo
        app.kubernetes.io/component: split-server
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9100'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: split-server
        image: splitrange:0.7.0
        args:
        - serve
        - split-server
        - --credentials=/credentials
        - --listen=0.0.0.0:7000
        - --metrics=0.0.0.0:9100
        - --threads=1
        - --lease=1800
        resources:
          requests:
            cpu: '500m'
            memory: '768Mi'
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
          readOnly: false
        - name: credentials
          mountPath: /credentials
          readOnly: true
        ports:
        - name: metrics
          containerPort: 9100
        - name: grpc
          containerPort: 7000
        startupProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 10
        livenessProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 30
          failureThreshold: 10
      volumes:
      - name: tmp
        emptyDir: {}
      - name: credentials
        secret:
          secretName: demo-split-server
      restartPolicy: Never
---
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-aggregator
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: aggregator
spec:
  backoffLimit: 6
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions:
      - type: DisruptionTarget
        status: 'True'
    - action: FailJob
      onExitCodes:
        operator: In
        values:
        - 1
        - 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: splitrange
        app.kubernetes.io/instance: demo
        app.kubernetes.io/component: aggregator
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9100'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: aggregator
        image: splitrange:0.7.0
        args:
        - serve
        - aggregator
        - --credentials=/credentials
        - --listen=0.0.0.0:7000
        - --metrics=0.0.0.0:9100
        - --threads=1
        - --lease=1800
        resources:
          requests:
            cpu: '500m'
            memory: '768Mi'
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
          readOnly: false
        - name: credentials
          mountPath: /credentials
          readOnly: true
        ports:
        - name: metrics
          containerPort: 9100
        - name: grpc
          containerPort: 7000
        startupProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 10
        livenessProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 30
          failureThreshold: 10
      volumes:
      - name: tmp
        emptyDir: {}
      - name: credentials
        secret:
          secretName: demo-aggregator
      restartPolicy: Never
---
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-key-service
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: key-service
spec:
  backoffLimit: 6
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions:
      - type: DisruptionTarget
        status: 'True'
    - action: FailJob
      onExitCodes:
        operator: In
        values:
        - 1
        - 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: splitrange
        app.kubernetes.io/instance: demo
        app.kubernetes.io/component: key-service
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9100'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: key-service
        image: splitrange:0.7.0
        args:
        - serve
        - key-service
        - --credentials=/credentials
        - --listen=0.0.0.0:7000
        - --metrics=0.0.0.0:9100
        - --threads=1
        - --lease=1800
        resources:
          requests:
            cpu: '500m'
            memory: '768Mi'
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
          readOnly: false
        - name: credentials
          mountPath: /credentials
          readOnly: true
        ports:
        - name: metrics
          containerPort: 9100
        - name: grpc
          containerPort: 7000
        startupProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 10
        livenessProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 30
          failureThreshold: 10
      volumes:
      - name: tmp
        emptyDir: {}
      - name: credentials
        secret:
          secretName: demo-key-service
      restartPolicy: Never
---
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-client
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: client
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 5
  backoffLimitPerIndex: 6
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions:
      - type: DisruptionTarget
        status: 'True'
    - action: FailIndex
      onExitCodes:
        operator: In
        values:
        - 1
        - 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: splitrange
        app.kubernetes.io/instance: demo
        app.kubernetes.io/component: client
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9100'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: client
        image: splitrange:0.7.0
        args:
        - serve
        - client
        - --credentials=/credentials
        - --listen=0.0.0.0:7000
        - --metrics=0.0.0.0:9100
        - --threads=1
        - --lease=1800
        resources:
          requests:
            cpu: '500m'
            memory: '768Mi'
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
          readOnly: false
        - name: credentials
          mountPath: /credentials
          readOnly: true
          subPathExpr: client-$(INDEX)
        ports:
        - name: metrics
          containerPort: 9100
        - name: grpc
          containerPort: 7000
        startupProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 10
        livenessProbe:
          httpGet:
            path: /metrics
            port: 9100
          timeoutSeconds: 10
          periodSeconds: 30
          failureThreshold: 10
        env:
        - name: INDEX
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
      volumes:
      - name: tmp
        emptyDir: {}
      - name: credentials
        projected:
          sources:
          - secret:
              name: demo-client-0
              items:
              - key: ca.pem
                path: client-0/ca.pem
              - key: cert.pem
                path: client-0/cert.pem
              - key: key.pem
                path: client-0/key.pem
          - secret:
              name: demo-client-1
              items:
              - key: ca.pem
                path: client-1/ca.pem
              - key: cert.pem
                path: client-1/cert.pem
              - key: key.pem
                path: client-1/key.pem
          - secret:
              name: demo-client-2
              items:
              - key: ca.pem
                path: client-2/ca.pem
              - key: cert.pem
                path: client-2/cert.pem
              - key: key.pem
                path: client-2/key.pem
          - secret:
              name: demo-client-3
              items:
              - key: ca.pem
                path: client-3/ca.pem
              - key: cert.pem
                path: client-3/cert.pem
              - key: key.pem
                path: client-3/key.pem
          - secret:
              name: demo-client-4
              items:
              - key: ca.pem
                path: client-4/ca.pem
              - key: cert.pem
                path: client-4/cert.pem
              - key: key.pem
                path: client-4/key.pem
      restartPolicy: Never
      subdomain: demo-client
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: demo-settings
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: orchestrator
data:
  demo.toml: |
    # Every random draw but the keys and the noise of `dp` comes from this.
    seed = 0
    # Rounds of training, each followed by an average and a score. 0 scores and probes the model as it starts. In
    # inference mode they are rounds of queries, and the default is 5.
    rounds = 18
    # `split`: clients hold the first layers of the model and the split server the rest. `federated`: all. `inference`: as
    # `split`, but the model is frozen, and clients send no labels and get answers.
    mode = "split"
    # The longest wait for one step, upload or other call, a search for images included. A late party is lost.
    deadline_seconds = 7200.0

    [data]
    # A folder of images, a CSV or workbook that lists them, or an `.npz` file; `fashion-sample` (in the package);
    # `cifar10`, `cifar100`, `svhn` or `fashion-mnist` (downloaded); or `imagenet12`.
    source = "fashion-sample"
    # For `imagenet12`: your ImageNet folder, which holds `train`.
    imagenet = "none"
    # What a folder's levels name, such as `site/class/group`. `usual` is `class` or `site/class`.
    layout = "usual"
    # The classes, in the order of the model's outputs. An empty list keeps the source's order.
    classes = []
    # Use only this many training images; `auto` is all of them.
    train_samples = "auto"
    # Use only this many test images; `auto` is all of them.
    test_samples = "auto"
    # The side that images are stretched to, 8 to 1,024. `auto` is their usual longer side, or 224 if over 256.
    size = "auto"
    # 1 for grey, 3 for colour. `auto` is what a model of your own takes, or else what the images have.
    channels = "auto"
    # The bits in use in images stored with more than 8, such as 12. `measured` goes by their values.
    bits = "measured"
    # Each channel's, to standardise by: numbers on a scale of 0 to 1, `imagenet`, or `measured` on the training images.
    # `auto` is what a trained timm model states, or else `measured`.
    mean = "auto"
    # Likewise.
    deviation = "auto"
    # `iid` gives every honest client the same mix of classes, `classes` only some, `dirichlet` a random mix, and
    # `natural` one site's images. `auto` is `natural` if the source has sites, or else `iid`.
    partition = "iid"
    # Under `classes`, the share of the classes that each client holds: the paper's degree of non-IID.
    class_share = 0.5
    # Under `dirichlet`, how evenly each class is shared among the clients. Lower is less even.
    dirichlet_alpha = 0.5
    # Augmentation: shift images by up to this many pixels (pad and crop).
    crop = 2
    # Augmentation: mirror half of the images.
    flip = true
    # Augmentation: rotate images by up to this many degrees.
    rotate = 0.0
    # Augmentation: change brightness and contrast, each by up to this share.
    jitter = 0.0

    [model]
    # A `.safetensors` file or a trainer's checkpoint that the target starts from, or `none`.
    weights = "none"
    # `vgg11`, `resnet20`, `resnet18`, `resnet50`, `mobilenetv2`, `convnet` or `mlp`; or a function that returns your own,
    # as `file.py:function` or `module:function`; or a Hugging Face image classifier, as `hf:NAME` or `hf:FOLDER`.
    name = "vgg11"
    # Channels of a built-in model's first layer, 1 to 256. `auto` is the usual number, but 16 for `vgg11` (64 as
    # published).
    width = "auto"
    # Layers in the client half, where a residual block counts as one; or the name of its last module. `--dry-run` lists
    # them. `auto` is about the middle: 6 for `vgg11`.
    cut = "auto"
    # Dropout before the two hidden linear layers of `vgg11` (0.5 in the paper).
    dropout = 0.3
    # A built-in model's starting weights: as `torch` draws them, or `xavier-he`, as in the EMGAN authors' code: Xavier's
    # for the client half, the surrogate and the generators, and He's for the server's convolutions.
    init = "torch"

    [clients]
    # Honest clients; the attacker comes on top. Under the `natural` partition it becomes the number of sites.
    count = 4
    # How many clients train in a round, drawn from all of them, the attacker included; `auto` is everyone.
    per_round = "auto"
    # The fewest updates in a sum. Below 3, an average can give a client's update away.
    minimum = 3
    # Training images that each honest client holds; `auto` shares them all out. Only `iid` makes shards equal.
    samples = "auto"

    [train]
    # Images in each client's batch.
    batch_size = 64
    # Steps in a round; `auto` is one pass over a client's images. A short shard cycles.
    steps_per_round = "auto"
    # `sgd`, `adam` or `adamw`, for both halves and the surrogate.
    optimiser = "sgd"
    # The learning rate. `auto` is 0.02 for `sgd` and 0.001 for the others, or a twentieth of that for a trained model.
    lr = "auto"
    # SGD's momentum, or Adam's first beta.
    momentum = 0.9
    # The optimiser's weight decay.
    weight_decay = 0.0005
    # Each class's weight in the loss: `none`, `balanced` (the inverse of its share), or a list.
    class_weights = "none"
    # The shares of the run after which the learning rate drops.
    lr_drops = [0.6, 0.8]
    # What each drop multiplies the learning rate by.
    lr_drop_factor = 0.2
    # In the first this many rounds the target's learning rate is 0, while an attacker already learns.
    idle_rounds = 0
    # The last this many of `rounds` query a frozen target. The learning rate, now the surrogate's, starts again. In
    # inference mode 0 is all of them, and earlier ones are played only if the model is not trained yet.
    frozen_rounds = 0
    # `auto`, `cpu`, `cuda` or `cuda:N`.
    device = "auto"
    # `float32`, `bfloat16`, or `auto`: bfloat16 where the hardware has it. Weights and scores stay in float32.
    precision = "auto"

    [server]
    # `sync`: one step when every client's batch is in. `v1`: a copy for each client. `v2`: a step for each batch.
    schedule = "sync"
    # `sync` steps on the clients' summed gradients, scaled down past this many clients. 1 is their mean.
    sum_limit = 5
    # What a client gets for each sample in inference mode: `probabilities`, or only the `label`.
    answer = "probabilities"

    [attack]
    # The attack on the server half: `emgan`, `emgan-plus`, `mimic`, `linear-head`, `craft-me`, `gan-me`, `gm-me`, `train-
    # me`, `train-me-online`, `softtrain-me`, a plug-in, or `none`, which is the default in federated mode. In inference
    # mode it is `knockoff` (the default there), `train-me`, a plug-in or `none`.
    name = "emgan"
    # Real images that the attacker owns; 0 is data-free. Honest clients never get them, even with no attack.
    samples = 0
    # Those images are of only this many classes, or of `all`.
    classes = "all"
    # The round in which the attacker joins, counted from 1; `auto` is the first.
    start_round = "auto"
    # The most samples that the attacker may send. It gets the last rounds that this pays for; `all` is no limit. In
    # inference mode it is the budget of answers, and `all` is as many as the rounds' steps hold.
    queries = "all"
    # End the run once the surrogate has this balanced accuracy, or `never`.
    stop_at = "never"
    # If false every reply is thrown away before the attack sees it: a control.
    use_replies = true
    # A file of public pretrained weights that a thief starts from, but for its classifier. `auto` looks for those that
    # the target began from. `none` gives it none, and `unavailable` also declares that none exist.
    weights = "auto"
    # If a defence seems to have held, play the run again without it. Otherwise an attack that fails shows nothing.
    control = true
    # A surrogate that learns from labels does so at this multiple of the target's rate. `auto` is 1, or if only the
    # target starts trained, enough to reach the usual rate for an untrained model.
    lr_factor = "auto"
    # Unlabelled images for `gm-me` and `knockoff`: `shapes` (random discs and boxes), or a source other than
    # `data.source`.
    auxiliary = "shapes"
    # Real images of a second thief, which sends no queries, if the attacker has none. 0 is no such thief.
    floor_samples = 50
    # Adam's highest learning rate for the surrogate of `knockoff`, which after each round takes `attack.offline_steps`,
    # or four passes over its answers if that is more.
    knockoff_lr = 0.001
    # The true class's share of a soft label of `softtrain-me`.
    soft_true_share = 0.9
    # Steps that the surrogate of `train-me-online` takes after the run (about 25,000 in the paper).
    train_me_steps = 200
    # `gm-me` joins only the last rounds, enough for this many steps. More teach the server to ignore its images.
    gm_query_steps = 48
    # Steps that the surrogate of `gm-me` takes after the run, on at most 1 GiB of its last replies.
    gm_offline_steps = 1000
    # Adam's learning rate for the one generator of `gan-me`.
    gan_lr = 0.003
    # `craft-me` learns from only this many of its last batches, and from at most 1 GiB.
    craft_batches = 20
    # Steps that `craft-me` spends on each batch of noise.
    craft_steps = 10
    # Adam's learning rate for the pixels of `craft-me`.
    craft_lr = 0.1
    # The deviation of the noise that `craft-me` starts from, as a multiple of the training images'.
    craft_noise = 1.0
    # Steps that the silent thief takes after the run, and each baseline that has no key of its own for them.
    offline_steps = 200
    # The learning rate at the start of those steps, as a share of the usual one. It falls to 0 along a cosine.
    offline_lr_share = 0.5
    # How much of the differences between its own classes' means a data-free `mimic` lets the server see.
    mimic_contrast = 0.3
    # With no reply, the weight of the client half's batch-norm statistics in the loss of `mimic`'s generators.
    mimic_naturalness = 3.0
    # The weight of the labels' cross-entropy for the surrogate of `emgan-plus`, beside 1 − cosine of the replies.
    label_weight = 0.04
    # The least share of a batch that `emgan-plus` sends under a wrong label. Withheld replies raise it.
    decoys = 0.2
    # `emgan-plus` starts new generators after this share of its steps, and at least 200. 1 is never.
    renew_at = 0.65
    # `emgan` trains its surrogate during the run. If false it takes as many steps afterwards, on frozen generators.
    early_learner = true
    # A delayed surrogate: it learns nothing before this round, while the generators do.
    surrogate_start_round = 1
    # The surrogate of `emgan` follows only the first this many of `train.lr_drops`, or `all`.
    surrogate_drops = "all"
    # Generators used in turn (MultiGAN). 1 switches the pool off; 0 sends only the real `attack.samples`.
    generators = 10
    # ProperMix: add a share α of another image to generated ones.
    mix = true
    # How: `proper` adds and clips. Plain `mixup` takes 1 − α of the generated image, which keeps its label.
    mixing = "proper"
    # The range of α without real samples.
    alpha_data_free = [0.6, 0.8]
    # The range of α with real samples.
    alpha_with_data = [0.4, 0.6]
    # Adam's learning rate for the generators (2e-4 in the paper). 0 freezes them, but not the client half.
    generator_lr = 0.003
    # Channels of a generator's first layers (256 in the paper).
    generator_width = 32
    # Noise values that a generator takes, and as many again for the label (512 in the paper).
    generator_inputs = 64
    # As in the EMGAN authors' code, Adam steps every generator after every query. One that got no reply has a gradient of
    # zero, and moves on by its momentum.
    step_all_generators = false
    # Adam's learning rate for a surrogate that learns to give the server's replies: `emgan-plus`, `mimic`, `gm-me`.
    matching_lr = 0.0007

    [defence]
    # Honest clients' defence: `none`, `local-heads`, `bottleneck`, `quantise`, `activation-noise`, `nopeek`, `l1`,
    # `soteria`, `outpost`, `noise`, `dp`, a plug-in, or a list of them.
    client = "none"
    # The bits that `bottleneck` sends for a sample.
    bottleneck_bits = 16
    # How strongly a code is drawn to its class's code word. At 1 it is always a word; at 0 it is a free code.
    bottleneck_pull = 1.0
    # Steps of distillation in which `bottleneck` is fitted into a model that is trained already.
    bottleneck_fit_steps = 400
    # The bits in which `quantise` sends each value of an activation.
    quantise_bits = 2
    # `activation-noise` scales each sample's activation down to at most this root mean square.
    activation_clip = 1.0
    # The deviation of the noise that it then adds to every value, as a multiple of `defence.activation_clip`.
    activation_noise = 0.5
    # `nopeek` adds this times the distance correlation between a batch's images and activations to the loss.
    nopeek_weight = 1.0
    # `dp` scales a client's update down to at most this Euclidean norm.
    dp_clip = 0.1
    # The deviation of the noise that `dp` then adds to every entry, as a multiple of `defence.dp_clip`.
    dp_noise = 1.0
    # The δ at which `dp` states its ε. Keep it well below 1 / `clients.count`.
    dp_delta = 1e-05
    # `noise` adds Gaussian noise of this deviation to every entry of every step's gradient.
    noise_deviation = 0.01
    # `outpost` zeroes this share of each tensor's gradient: the smallest entries.
    outpost_pruned = 0.8
    # `outpost` adds noise to this share of each tensor's gradient: the entries with the most Fisher information.
    outpost_noised = 0.4
    # The deviation of `outpost`'s noise, as a multiple of the variance of the tensor's weights.
    outpost_scale = 0.8
    # `outpost` acts on step i of a round, counted from 0, with probability 1 / (1 + this × i).
    outpost_decay = 0.125
    # `soteria` zeroes the last linear layer's weight gradient for this share of the features that enter it.
    soteria_share = 0.5
    # Up to this batch size `soteria` ranks features exactly, a backward pass each. Larger batches get an estimate.
    soteria_exact_batch = 4
    # `l1` adds this times the sum of the client half's absolute weights to the loss (5e-5 to 2e-4 in the paper).
    l1_weight = 0.0001
    # The label smoothing with which `local-heads` trains a client half.
    head_smoothing = 0.1
    # The split server's defence: `none`, `loss-dispatch`, `peer-check` or a plug-in.
    reply = "none"
    # `peer-check` shuts out a client whose classes differ from its peers' this many times as much as is usual.
    peer_limit = 2.0
    # `loss-dispatch` withholds a reply whose loss is below this share of the previous step's mean loss.
    beta = 0.5

    [encryption]
    # The share of an update's weights that is encrypted. The rest goes in the clear, and can give images away.
    fraction = 1.0
    # Which share: `shared`, the largest in past averages; or `own`, the update's largest, in probe rounds only.
    mask = "shared"
    # Gaussian noise on the weights left in the clear, as a multiple of their root mean square. It gives no ε.
    noise = 0.0
    # `bfv`, or `ckks`, which gives the same sums at several times the cost.
    scheme = "bfv"
    # `pyfhel`, `tenseal`, or `auto`: Pyfhel if it is installed.
    backend = "auto"

    [inversion]
    # An attack on clients' images after the last round, or `none`. The aggregator's, on updates: `ig` (Inverting
    # Gradients), `span`, `analytic` or a plug-in. The split server's, on activations: `decoder`, the default in inference
    # mode. `auto` runs every built-in one that applies, and the strongest gives the headline.
    attack = "none"
    # Training images that are attacked and scored.
    images = 8
    # Images in each attacked update. One is the easiest case for the attacker. A round's average is attacked too.
    batch_size = 1
    # The victim's batch norm uses its running statistics, as in most papers' attacks, and not the batch's own.
    frozen_batch_norm = false
    # Also attack the same images with no defence, or for `decoder` at the first cut. Without that, an attack that fails
    # shows nothing.
    control = true
    # How often an image is sent under a defence that draws noise, for the split server to average. `usual` is the passes
    # that training makes over it, up to 64; in inference mode it is 16.
    releases = "usual"
    # Try a short `decoder` first, and end the attack as soon as images have leaked. The figures are then a lower bound.
    stop_early = false
    # Steps of `ig`'s search, for each attacker.
    iterations = 2000
    # Searches from different starts. The attacker keeps the one that ends lowest on its own objective.
    restarts = 1
    # The weight of total variation for the naive attacker, beside 1 − cosine.
    naive_tv = 0.03
    # The weight of total variation for the adaptive attacker, beside the logarithm of its misfit.
    adaptive_tv = 0.2
    # Steps in `span`'s first search for the image that gives a layer's input.
    span_steps = 300
    # The most searches for one image. Each is twice as long as the last, and they end once the misfit is small or has
    # stopped falling.
    span_searches = 2
    # The images that `decoder` learns from: `test` (the test images, the worst case), `shapes`, or another source.
    proxy = "test"
    # Steps of the decoder's training.
    decoder_steps = 1000
    # Channels of the decoder.
    decoder_width = 32
    # Adam's highest learning rate for the decoder (1e-3 in the paper).
    decoder_lr = 0.003
    # Steps in which the adaptive attacker then moves the images until they give the activations that it saw.
    decoder_search_steps = 60

    [transfer]
    # Test images, at most, from which adversarial ones are made on the surrogate and tried on the target.
    images = 0
    # The largest change to a pixel, in deviations of the training images.
    epsilon = 0.1
    # Steps of PGD.
    steps = 50

    [report]
    # Show originals, reconstructions and generated images. If false, no image is written anywhere.
    images = true
    # Measure after every round how much generated images vary within a class, and not only after the last.
    variance = false

    [checkpoint]
    # The least time between checkpoints, which a large state lengthens. 0 is one after every round.
    seconds = 60.0

    [audit]
    # The questions to answer: `data` (can the server see the inputs?) and `model` (can a client steal the model?).
    threats = ["data", "model"]
    # The time budget. What is unfinished by then is inconclusive, and the same command goes on with it.
    minutes = 60.0
    # Limit on reconstruction: the decibels by which the decoder's mean PSNR may beat a blind guess.
    max_psnr_gain = 3.0
    # The same for SSIM.
    max_ssim_gain = 0.2
    # Limit on the share of the images that are rebuilt, beyond those that chance explains. 1 is no limit.
    max_leaked = 0.0
    # Limit on a thief's balanced accuracy, or `halfway` from what it gets alone to the target's. 1 is no limit.
    max_stolen = "halfway"
    # Limit on the balanced accuracy that a cut and its defence may give up.
    max_accuracy_loss = 0.02
    # The seeds on which a cut and its defence must meet every limit: `seed`, and those after it.
    seeds = 3
    # The cuts to try beside your own, by count or name. An empty list is up to ten of those with a count.
    cuts = []
    # The defences to try, each against the threat that it is for, beside those that the section `defence` has.
    defences = ["quantise", "activation-noise", "bottleneck", "local-heads", "peer-check"]
    # Training images that the decoder attacks at each cut.
    images = 32
    # Runs at a time. `all` is one a core, up to four and as far as memory allows.
    jobs = "all"
  _services.toml: |
    credentials = "/credentials"
    start_seconds = 1200.0
    split-server = "demo-split-server:7000"
    aggregator = "demo-aggregator:7000"
    key-service = "demo-key-service:7000"
    client-0 = "demo-client-0.demo-client:7000"
    client-1 = "demo-client-1.demo-client:7000"
    client-2 = "demo-client-2.demo-client:7000"
    client-3 = "demo-client-3.demo-client:7000"
    client-4 = "demo-client-4.demo-client:7000"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-orchestrator
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: orchestrator
spec:
  backoffLimit: 6
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions:
      - type: DisruptionTarget
        status: 'True'
    - action: FailJob
      onExitCodes:
        operator: In
        values:
        - 1
        - 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: splitrange
        app.kubernetes.io/instance: demo
        app.kubernetes.io/component: orchestrator
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9100'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: orchestrator
        image: splitrange:0.7.0
        args:
        - run
        - /config/demo.toml
        - --services=/config/_services.toml
        - --metrics=0.0.0.0:9100
        - --launch=$(JOB_ID)
        resources:
          requests:
            cpu: '500m'
            memory: '768Mi'
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
          readOnly: false
        - name: credentials
          mountPath: /credentials
          readOnly: true
        - name: results
          mountPath: /work/runs
          readOnly: false
        - name: config
          mountPath: /config
          readOnly: true
        ports:
        - name: metrics
          containerPort: 9100
        env:
        - name: JOB_ID
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
        - name: LOKY_MAX_CPU_COUNT
          value: '1'
        - name: OMP_NUM_THREADS
          value: '1'
      volumes:
      - name: tmp
        emptyDir: {}
      - name: credentials
        secret:
          secretName: demo-orchestrator
      - name: results
        persistentVolumeClaim:
          claimName: demo-results
          readOnly: false
      - name: config
        configMap:
          name: demo-settings
          items:
          - key: demo.toml
            path: demo.toml
          - key: _services.toml
            path: _services.toml
      restartPolicy: Never
