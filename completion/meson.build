# bash-completion loads a file by the name of the command.
foreach program : ['perfrec', 'perfrecd']
  install_data('bash.sh', rename: program, install_dir: get_option('datadir') / 'bash-completion/completions')
endforeach
