use super::*;
use crate::{Digest, PluginKind};

const NOW: Timestamp = Timestamp(0);

fn plugin(name: &str, kind: PluginKind, version: &str) -> PluginVersion {
    let digest = Digest::of(format!("{name}{version}").as_bytes());
    PluginVersion { name: name.into(), kind, version: version.into(), digest, built_in: false }
}

fn active(roster: &Roster) -> Vec<String> {
    roster.active().map(|Loaded { plugin, .. }| format!("{}{}", plugin.name, plugin.version)).collect()
}

fn chain(plugins: &[(&str, &str)]) -> Roster {
    let mut roster = Roster::default();
    for (name, version) in plugins {
        roster.load(plugin(name, PluginKind::Admission, version).into(), &Place::Usual, NOW).unwrap();
    }
    roster
}

#[test]
fn a_failing_scheduler_gives_way_to_the_one_before_and_then_to_the_default() {
    let [default, old, new] = ["default", "old", "new"].map(|name| plugin(name, PluginKind::Scheduler, ""));
    let (mut roster, defaults) = (Roster::default(), [default.clone()]);
    [&old, &new]
        .into_iter()
        .for_each(|plugin| roster.load(plugin.clone().into(), &Place::Usual, NOW).unwrap());
    assert!(roster.give_way(&new, "loops".into(), &defaults, NOW));
    assert_eq!(active(&roster), ["old"]);
    assert!(roster.give_way(&old, "traps".into(), &defaults, NOW));
    assert_eq!(active(&roster), ["default"]);
    assert!(!roster.give_way(&default, "slow".into(), &defaults, NOW));
    assert!(roster.unload("default", &defaults, NOW).is_err());
}

#[test]
fn a_chain_keeps_its_order_through_upgrades_and_rollbacks() {
    let mut roster = chain(&[("a", "1"), ("b", "1"), ("a", "2")]);
    assert_eq!(active(&roster), ["a2", "b1"]);
    roster.roll_back("a", NOW).unwrap();
    assert!(roster.roll_back("a", NOW).is_err());
    roster.unload("b", &[], NOW).unwrap();
    assert_eq!(active(&roster), ["a1"]);
}

#[test]
fn a_plugin_moves_to_either_side_of_another() {
    let mut roster = chain(&[("a", ""), ("b", ""), ("c", "")]);
    for (name, place, order) in [
        ("a", Place::After("b".into()), "bac"),
        ("b", Place::Before("c".into()), "abc"),
        ("c", Place::Before("a".into()), "cab"),
        ("b", Place::After("c".into()), "cba"),
    ] {
        roster.place(name, &place).unwrap();
        assert_eq!(active(&roster).concat(), order);
    }
}

#[test]
fn an_edit_to_the_file_outranks_an_earlier_command_and_leaves_the_rest() {
    let config = |text: &str| toml::from_str::<PluginConfig>(text).unwrap();
    let mut roster = chain(&[("a", "")]);
    roster.follow_file([("a".into(), config("settings = { x = 1, y = 1 }"))].into());
    roster.slots[0].active.given = config("settings = { x = 2, y = 2 }");
    roster.follow_file([("a".into(), config("settings = { x = 3, y = 1 }"))].into());
    assert_eq!(roster.setup(&roster.slots[0].active).config, config("settings = { x = 3, y = 2 }"));
}
