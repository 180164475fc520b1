//! Short names for node groups. EKS names an Auto Scaling group after its node group plus a UUID, which is too long to
//! read in a table. Only text for people uses them: a plan's JSON, flags and logs have the real names.

use bellows_model::{NodeGroup, Str};
use std::collections::BTreeMap;

/// What ends a group's name in a sentence or a list.
const DELIMITERS: [char; 7] = [' ', ',', ';', ':', '(', ')', '\n'];

#[derive(Debug, Default)]
pub struct GroupNames {
    /// By real name. It leaves out any that could be taken for another group's name.
    short: BTreeMap<Str, Str>,
}

impl GroupNames {
    pub fn new(groups: &[NodeGroup]) -> Self {
        let mut uses: BTreeMap<&Str, usize> = BTreeMap::new();
        for name in groups.iter().flat_map(|group| group.display_name.iter().chain([&group.name])) {
            *uses.entry(name).or_default() += 1;
        }
        let mut short = BTreeMap::new();
        for group in groups {
            if let Some(name) = &group.display_name
                && uses[name] == 1
            {
                short.insert(group.name.clone(), name.clone());
            }
        }
        Self { short }
    }

    /// The group's short name, or else its real one.
    pub fn of<'a>(&'a self, group: &'a str) -> &'a str {
        self.short.get(group).map_or(group, Str::as_str)
    }

    /// `text` with the short name of each group that it mentions. Messages mention groups too, so this works on finished
    /// text. It replaces whole words only, since a node's name may start with its group's.
    pub fn shorten(&self, text: &str) -> String {
        let mut shortened = String::with_capacity(text.len());
        for part in text.split_inclusive(DELIMITERS) {
            // A full stop may end the sentence, or be part of a name.
            let word = part.trim_end_matches(DELIMITERS).trim_end_matches('.');
            shortened += self.of(word);
            shortened += &part[word.len()..];
        }
        shortened
    }
}
