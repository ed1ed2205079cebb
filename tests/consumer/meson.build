# A Meson project that uses an installed whet.
project('consumer', 'c')

executable('finetune', '../../examples/finetune.c', dependencies: dependency('whet'))
