install_emptydir(config_folder / 'conf.d')
install_subdir('examples', install_dir: get_option('datadir') / 'doc/perfrecd')
install_subdir('clickhouse', install_dir: get_option('datadir') / 'doc/perfrecd')
meson.add_install_script('install-if-absent.sh', files('perfrecd.conf'), config_folder / 'perfrecd.conf')
