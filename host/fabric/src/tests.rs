use super::*;

/// Switches are the names in capitals. Both forms of the output for these cables.
fn outputs(cables: &str) -> [String; 2] {
    let cables: Vec<(&str, &str)> =
        cables.split_whitespace().map(|cable| cable.split_once('-').unwrap()).collect();
    let is_switch = |name: &str| name.starts_with(char::is_uppercase);
    let guid = |name: &str, cable: usize| {
        name.bytes()
            .fold(if is_switch(name) { 0 } else { cable as u64 + 1 }, |sum, byte| sum << 8 | u64::from(byte))
    };
    let mut forms = [
        String::new(),
        String::from("DR path slid 0; dlid 0; 0,1 -> new Switch {01} portnum 0 lid 0-0 \"\"\n"),
    ];
    for (at, &(near, far)) in cables.iter().enumerate() {
        let end = |name: &str| match is_switch(name) {
            true => ("Switch", 'S', "SW", guid(name, at), format!("MF0;{name}:MQM9700/U1")),
            false if name == "unnamed" => {
                ("Ca", 'H', "CA", guid(name, at), "MT4129 ConnectX7   Mellanox Technologies".into())
            }
            false => ("Ca", 'H', "CA", guid(name, at), format!("{name}.lab mlx5_{at}")),
        };
        let (a, b) = (end(near), end(far));
        forms[0] += &format!("vendid=0x2c9\n{}\t1 \"{}-{:016x}\"\t\t# \"{}\"\n", a.0, a.1, a.3, a.4);
        forms[0] +=
            &format!("[1](ab) \t\"{}-{:016x}\"[7]\t\t# lid 3 lmc 0 \"{}\" lid 9 4xNDR\n\n", b.1, b.3, b.4);
        forms[1] += &format!(
            "{}  3  1 {:#018x} 4x NDR - {}  9  7 {:#018x} ( '{}' - '{}' )\n",
            a.2, a.3, b.2, b.3, a.4, b.4
        );
    }
    forms[1] += "SW  9 35 0x0000000000000041 4x ???      'MF0;A:MQM9700/U1'\n";
    forms
}

fn import(cables: &str) -> Fabric {
    let [plain, ports] = outputs(cables).map(|text| Fabric::read(text.as_bytes(), None).unwrap());
    assert_eq!(plain, ports);
    plain
}

#[test]
fn hosts_on_the_same_rails_are_one_group_even_with_a_rail_down() {
    let fabric = import("n1-A n1-B n2-A n2-B n3-A n4-C n4-D n5-C n5-D unnamed-C A-S C-S B-T D-T");
    let wanted = "# A, B\nSwitchName=leaf1 Nodes=n[1-3]\n# C, D\nSwitchName=leaf2 Nodes=n[4-5]\n# S, T\nSwitchName=spine1 Switches=leaf[1-2]\n";
    assert_eq!(fabric.to_slurm(), wanted);
    assert!(
        fabric.notes[0].starts_with("1 adapters are left out") && fabric.notes[1].ends_with("group: n3"),
        "{:?}",
        fabric.notes
    );
}

#[test]
fn a_host_that_is_cabled_to_two_groups_does_not_join_them() {
    let fabric = import("n1-A n2-B store-A store-B");
    assert_eq!(fabric.switches.len(), 2);
    assert!(fabric.notes[1].contains("2 pieces"));
}

#[test]
fn a_fat_tree_keeps_its_three_levels() {
    let fabric = import("n1-A n2-B n3-C n4-D A-P B-P C-Q D-Q P-X Q-X P-Y Q-Y");
    let drawing = "\
spine3  (4)
├─ spine1  (2)
│  ├─ leaf1  (1)  n1
│  └─ leaf2  (1)  n2
└─ spine2  (2)
   ├─ leaf3  (1)  n3
   └─ leaf4  (1)  n4
";
    assert_eq!(draw(&fabric.switches, |nodes| nodes.len().to_string()), drawing);
    assert_eq!(Fabric::read(fabric.to_slurm().as_bytes(), None).unwrap().switches, fabric.switches);
}

#[test]
fn a_topology_conf_is_read_however_it_was_saved() {
    let text = "\u{feff}# racks\r\nblockname = b1 NODES=n[1-2],\\\r\nn3 # first\r\n\r\nBlockName=b2 Nodes=\"n4\"\r\nBlockSizes=1";
    let fabric = Fabric::read(text.as_bytes(), Some(&["n1", "n3", "n4"].map(String::from).into())).unwrap();
    assert_eq!(fabric.to_slurm(), "BlockName=b1 Nodes=n[1,3]\nBlockName=b2 Nodes=n4\n");
    assert_eq!(
        fabric.to_toml(),
        "[[switches]]\nname = \"b1\"\nnodes = \"n[1,3]\"\n\n[[switches]]\nname = \"b2\"\nnodes = \"n4\"\n"
    );
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line() {
    for (text, error) in [
        ("hello\n", "it names no host"),
        ("a\0b", "it is not UTF-8"),
        ("\n[1] \"S-01\"[2] # \"x\"", "line 2: a port comes before"),
        ("CA 3 1 0x01 4x NDR - SW 9 7 0x02 ( 'n1 HC", "line 1: this is not a port"),
        ("SwitchName=a Node=n1", "line 1: topology.conf has no key \"Node\""),
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "line 2: a is on line 1 too"),
        ("SwitchName=a Nodes=n1\nSwitchName=b Switches=c", "line 2: no switch is named c"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "line 1: the switches beneath it form a loop"),
    ] {
        let said = Fabric::read(text.as_bytes(), None).unwrap_err().to_string();
        assert!(said.starts_with(error), "{text}: {said}");
    }
}
