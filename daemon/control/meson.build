interface_texts = configuration_data()
foreach name : ['io.perfrecd', 'org.varlink.service']
  text = import('fs').read(name + '.varlink').replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  interface_texts.set(name.underscorify().to_upper(), '"' + text + '"')
endforeach
configure_file(output: 'interface-texts.h', configuration: interface_texts)
