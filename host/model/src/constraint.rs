//! Which features a job's nodes must have: `ib&(genoa|milan)`, `[rack1|rack2]`, `[big*1&small*3]`.
//!
//! As in Slurm, `&` and `|` bind equally and from the left, so `a|b&c` is `(a|b)&c`. A comma is `&`.
//! A term such as `gpu_mem>=40G` compares the value of a feature such as `gpu_mem=80G`.

mod comparison;

pub use comparison::Comparison;

use std::str::FromStr;

/// The deepest nesting of parentheses.
pub const MAX_NESTING: usize = 16;
/// The most features that one constraint may name.
pub const MAX_FEATURES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraint {
    pub every_node: Option<Expr>,
    /// All nodes match the same one of these. Empty if there is no such choice.
    pub alternatives: Vec<Expr>,
    /// At least this many nodes match each.
    pub counts: Vec<(Expr, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Feature(String),
    Compare(Comparison),
    All(Vec<Expr>),
    Any(Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConstraintError {
    #[error("{found:?} stands where {wanted} should")]
    Unexpected { found: char, wanted: &'static str },
    #[error("it ends where {0} should follow")]
    Unfinished(&'static str),
    #[error("the count after * must be a number above 0")]
    BadCount,
    #[error("brackets hold either choices, as in [a|b], or counts, as in [a*1&b*3]")]
    BadBrackets,
    #[error("only one pair of brackets is allowed")]
    SecondBrackets,
    #[error("counts and brackets can be joined to the rest only with &")]
    OrOfCounts,
    #[error("parentheses nest more than {MAX_NESTING} deep")]
    TooDeep,
    #[error("it names more than {MAX_FEATURES} features")]
    TooManyFeatures,
    #[error(
        "{0} compares nothing; write a name, then <, <=, > or >=, then a number, version or size, as in cc>=8.0"
    )]
    BadComparison(String),
}

impl Expr {
    pub fn matches(&self, features: &[String]) -> bool {
        match self {
            Self::Feature(name) => features.contains(name),
            Self::Compare(comparison) => comparison.holds(features),
            Self::All(terms) => terms.iter().all(|term| term.matches(features)),
            Self::Any(terms) => terms.iter().any(|term| term.matches(features)),
        }
    }

    fn collect<'a>(&'a self, leaves: &mut Vec<&'a Self>) {
        match self {
            Self::Feature(_) | Self::Compare(_) => leaves.push(self),
            Self::All(terms) | Self::Any(terms) => terms.iter().for_each(|term| term.collect(leaves)),
        }
    }

    fn join(self, operator: Operator, next: Self) -> Self {
        match (self, operator) {
            (Self::All(terms), Operator::And) => Self::All(terms.into_iter().chain([next]).collect()),
            (Self::Any(terms), Operator::Or) => Self::Any(terms.into_iter().chain([next]).collect()),
            (first, Operator::And) => Self::All(vec![first, next]),
            (first, Operator::Or) => Self::Any(vec![first, next]),
        }
    }
}

impl Constraint {
    /// Every feature and comparison, repeats included.
    fn leaves(&self) -> Vec<&Expr> {
        let mut leaves = Vec::new();
        let counted = self.counts.iter().map(|(expr, _)| expr);
        self.every_node.iter().chain(&self.alternatives).chain(counted).for_each(|e| e.collect(&mut leaves));
        leaves
    }

    /// Every feature that is named, and the name in each comparison, repeats included.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        self.leaves().into_iter().filter_map(|leaf| match leaf {
            Expr::Feature(name) | Expr::Compare(Comparison { name, .. }) => Some(name.as_str()),
            Expr::All(_) | Expr::Any(_) => None,
        })
    }

    /// Says what it names that is not among the features of all the cluster's nodes.
    pub fn unknown<'a>(&self, features: impl Iterator<Item = &'a String> + Clone) -> Option<String> {
        self.leaves().into_iter().find_map(|leaf| match leaf {
            Expr::Feature(name) if !features.clone().any(|feature| feature == name) => {
                Some(format!("no node has the feature {name}"))
            }
            Expr::Compare(comparison) => comparison.unknown(features.clone()),
            _ => None,
        })
    }
}

impl FromStr for Constraint {
    type Err = ConstraintError;

    fn from_str(text: &str) -> Result<Self, ConstraintError> {
        let mut parser = Parser { rest: text, features: 0 };
        let mut constraint = Self::default();
        let (mut operator, mut bracketed) = (Operator::And, false);
        // Slurm lets an operator trail.
        while !parser.rest.is_empty() {
            let mut plain = false;
            if parser.eat('[') {
                if std::mem::replace(&mut bracketed, true) {
                    return Err(ConstraintError::SecondBrackets);
                }
                parser.brackets(&mut constraint)?;
            } else {
                let term = parser.term(0)?;
                if let Some(count) = parser.count()? {
                    constraint.counts.push((term, count));
                } else {
                    plain = true;
                    constraint.every_node = Some(match constraint.every_node.take() {
                        Some(before) => before.join(operator, term),
                        None => term,
                    });
                }
            }
            if operator == Operator::Or && (!plain || bracketed || !constraint.counts.is_empty()) {
                return Err(ConstraintError::OrOfCounts);
            }
            match parser.operator() {
                Some(next) => operator = next,
                None if parser.rest.is_empty() => {}
                None => return Err(parser.missing("& or |")),
            }
        }
        Ok(constraint)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    And,
    Or,
}

struct Parser<'a> {
    rest: &'a str,
    features: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, c: char) -> bool {
        self.rest.strip_prefix(c).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        let ends = |c: char| "&|,()[]*".contains(c) || c.is_whitespace();
        let (word, rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = rest;
        word
    }

    fn missing(&self, wanted: &'static str) -> ConstraintError {
        match self.rest.chars().next() {
            Some(found) => ConstraintError::Unexpected { found, wanted },
            None => ConstraintError::Unfinished(wanted),
        }
    }

    fn operator(&mut self) -> Option<Operator> {
        if self.eat('&') || self.eat(',') {
            Some(Operator::And)
        } else {
            self.eat('|').then_some(Operator::Or)
        }
    }

    fn count(&mut self) -> Result<Option<u32>, ConstraintError> {
        if !self.eat('*') {
            return Ok(None);
        }
        self.word().parse().ok().filter(|&count| count > 0).map(Some).ok_or(ConstraintError::BadCount)
    }

    /// A feature, or an expression in parentheses.
    fn term(&mut self, depth: usize) -> Result<Expr, ConstraintError> {
        if !self.eat('(') {
            self.features += 1;
            return match self.word() {
                "" => Err(self.missing("a feature")),
                _ if self.features > MAX_FEATURES => Err(ConstraintError::TooManyFeatures),
                word => {
                    Ok(Comparison::parse(word)?.map_or_else(|| Expr::Feature(word.into()), Expr::Compare))
                }
            };
        }
        if depth == MAX_NESTING {
            return Err(ConstraintError::TooDeep);
        }
        let mut expr = self.term(depth + 1)?;
        while let Some(operator) = self.operator() {
            expr = expr.join(operator, self.term(depth + 1)?);
        }
        if self.eat(')') { Ok(expr) } else { Err(self.missing("&, | or )")) }
    }

    fn brackets(&mut self, constraint: &mut Constraint) -> Result<(), ConstraintError> {
        let mut joined_by = None;
        loop {
            let term = self.term(0)?;
            let needs = match self.count()? {
                Some(count) => {
                    constraint.counts.push((term, count));
                    Operator::And
                }
                None => {
                    constraint.alternatives.push(term);
                    Operator::Or
                }
            };
            let next = self.operator();
            if [joined_by, next].into_iter().flatten().any(|operator| operator != needs) {
                return Err(ConstraintError::BadBrackets);
            }
            if next.is_none() {
                return if self.eat(']') { Ok(()) } else { Err(self.missing("&, | or ]")) };
            }
            joined_by = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn holds(constraint: &str, features: &str) -> bool {
        let features: Vec<String> = features.chars().map(String::from).collect();
        constraint.parse::<Constraint>().unwrap().every_node.unwrap().matches(&features)
    }

    fn feature(name: &str) -> Expr {
        Expr::Feature(name.into())
    }

    #[test]
    fn operators_bind_equally_and_from_the_left() {
        assert!(!holds("a|b&c", "a"));
        assert!(holds("a|(b&c)", "a"));
        assert!(holds("b&c|a", "a"));
        assert!(!holds("a,b", "a"));
    }

    #[test]
    fn brackets_and_counts_stand_beside_what_every_node_needs() {
        let choice: Constraint = "ib&[r1|r2]".parse().unwrap();
        assert_eq!(choice.every_node, Some(feature("ib")));
        assert_eq!(choice.alternatives, [feature("r1"), feature("r2")]);
        let counted: Constraint = "[(a&b)*2&c*1]&d*3".parse().unwrap();
        let both = Expr::All(vec![feature("a"), feature("b")]);
        assert_eq!(counted.counts, [(both, 2), (feature("c"), 1), (feature("d"), 3)]);
        assert!(counted.features().eq(["a", "b", "c", "d"]));
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        use ConstraintError::*;
        for (text, error) in [
            ("a b", Unexpected { found: ' ', wanted: "& or |" }),
            ("(a", Unfinished("&, | or )")),
            ("a*0", BadCount),
            ("[a&b]", BadBrackets),
            ("[a*1|b*2]", BadBrackets),
            ("[a|b]&[c|d]", SecondBrackets),
            ("a*2|b", OrOfCounts),
            (&"(".repeat(100_000), TooDeep),
            (&"a|b&".repeat(100_000), TooManyFeatures),
        ] {
            assert_eq!(text.parse::<Constraint>(), Err(error));
        }
    }

    /// The text of an expression, and for which of the eight sets of a, b and c it holds.
    fn expressions() -> impl Strategy<Value = (String, u8)> {
        let leaves = vec![("a".to_owned(), 0xaa), ("b".to_owned(), 0xcc), ("c".to_owned(), 0xf0)];
        prop::sample::select(leaves).prop_recursive(5, 24, 2, |inner| {
            (inner.clone(), 0..3, inner).prop_map(|((a, x), operator, (b, y))| match operator {
                0 => (format!("{a}|({b})"), x | y),
                1 => (format!("{a}&({b})"), x & y),
                _ => (format!("({a}),({b})"), x & y),
            })
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_expression_agrees_with_its_truth_table((text, table) in expressions()) {
            for (row, features) in ["", "a", "b", "ab", "c", "ac", "bc", "abc"].into_iter().enumerate() {
                prop_assert_eq!(holds(&text, features), table >> row & 1 == 1);
            }
        }

        #[test]
        fn whatever_parses_names_only_features_of_its_text(text in "[aé&|,()*2\\[\\]]{0,10}") {
            if let Ok(constraint) = text.parse::<Constraint>() {
                prop_assert!(constraint.features().all(|name| !name.is_empty() && text.contains(name)));
            }
        }
    }
}
