//! nodeadm's `maxPodsExpression`. Of its language, CEL, this reads integer arithmetic, comparisons and `? :`.

/// Bounds the depth of the recursion.
const MAX_CHARS: usize = 256;

/// An instance type's network interfaces, which are all that an expression can refer to.
#[derive(Clone, Copy)]
pub(crate) struct Network {
    pub interfaces: i64,
    pub addresses_per_interface: i64,
}

impl Network {
    /// The VPC CNI gives pods all but one address of each interface, and two more pods use the host network.
    pub fn max_pods(self) -> i64 {
        self.interfaces.saturating_mul(self.addresses_per_interface - 1).saturating_add(2)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MaxPodsExpression(String);

impl MaxPodsExpression {
    /// `None` if it uses more of the language than is read here.
    pub fn new(text: &str) -> Option<Self> {
        let this = Self(text.replace(char::is_whitespace, ""));
        let any_network = Network { interfaces: 8, addresses_per_interface: 30 };
        (this.0.len() <= MAX_CHARS && this.value(any_network).is_some()).then_some(this)
    }

    /// `None` where nodeadm would reject the result, and use its own formula.
    pub fn max_pods(&self, network: Network) -> Option<i64> {
        self.value(network).filter(|pods| (1..=i64::from(i32::MAX)).contains(pods))
    }

    fn value(&self, network: Network) -> Option<i64> {
        let mut evaluator = Evaluator { rest: &self.0, network };
        evaluator.conditional().filter(|_| evaluator.rest.is_empty())
    }
}

type Operator = (&'static str, fn(i64, i64) -> Option<i64>);

/// From the loosest binding to the tightest. A comparison gives 1 or 0.
const OPERATORS: [&[Operator]; 3] = [
    &[
        ("<=", |a, b| Some((a <= b).into())),
        (">=", |a, b| Some((a >= b).into())),
        ("==", |a, b| Some((a == b).into())),
        ("!=", |a, b| Some((a != b).into())),
        ("<", |a, b| Some((a < b).into())),
        (">", |a, b| Some((a > b).into())),
    ],
    &[("+", i64::checked_add), ("-", i64::checked_sub)],
    &[("*", i64::checked_mul), ("/", i64::checked_div), ("%", i64::checked_rem)],
];

struct Evaluator<'a> {
    rest: &'a str,
    network: Network,
}

impl Evaluator<'_> {
    fn take(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(token)?;
        Some(())
    }

    fn conditional(&mut self) -> Option<i64> {
        let condition = self.binary(0)?;
        if self.take("?").is_none() {
            return Some(condition);
        }
        let if_true = self.conditional()?;
        self.take(":")?;
        let if_false = self.conditional()?;
        Some(if condition == 0 { if_false } else { if_true })
    }

    fn binary(&mut self, level: usize) -> Option<i64> {
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        let mut value = self.binary(level + 1)?;
        while let Some((_, apply)) = operators.iter().find(|(symbol, _)| self.take(symbol).is_some()) {
            value = apply(value, self.binary(level + 1)?)?;
        }
        Some(value)
    }

    fn operand(&mut self) -> Option<i64> {
        if self.take("(").is_some() {
            let value = self.conditional()?;
            return self.take(")").map(|()| value);
        }
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        match word {
            "default_enis" => Some(self.network.interfaces),
            "ips_per_eni" => Some(self.network.addresses_per_interface),
            "max_pods" => Some(self.network.max_pods()),
            number => number.parse().ok(),
        }
    }
}
