# No GPU. These trials use only the cores that no GPU slot needs.
cpu: 1
slots: null
