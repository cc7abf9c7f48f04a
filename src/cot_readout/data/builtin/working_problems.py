"""Word problem templates about earning money and running a business."""

from cot_readout.data.builtin.quantities import ValueSampler, WordProblem, to_count, to_money


def generate_overtime_pay(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    wage = sampler.draw_dollars(16, 34)
    normal = sampler.draw_count(35, 40, 5)
    worked = sampler.draw_count(42, 54)
    bonus = sampler.draw_dollars(5, 14)
    base = to_money(wage * normal)
    extra = to_count(worked - normal)
    higher = to_money(wage + bonus)
    overtime = to_money(extra * higher)
    pay = to_money(base + overtime)
    question = (
        f"{name} earns {wage} an hour for up to {normal} hours a week, and {bonus} more than that for each hour of "
        f"overtime. This week {name} works {worked} hours. How many dollars does {name} earn?"
    )
    steps = [
        f"The regular hours pay {base.equation}.",
        f"{name} works {extra.equation} hours of overtime.",
        f"Overtime pays {higher.equation} an hour.",
        f"The overtime earns {overtime.equation}.",
        f"The pay for the week is {pay.equation}.",
    ]
    return WordProblem(question, steps, pay)


def generate_salary_raise(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    salary = sampler.draw_dollars(36000, 96000, 1200)
    rate = sampler.draw_percent(2, 9, 1)
    rise = to_money(salary * rate)
    yearly = to_money(salary + rise)
    monthly = to_money(yearly / to_count(12))
    question = (
        f"{name} earns {salary} a year and gets a raise of {rate}. How many dollars a month does {name} earn after the "
        "raise?"
    )
    steps = [
        f"The raise is {rise.equation}.",
        f"The new salary is {yearly.equation} a year.",
        f"Per month, that is {monthly.equation}.",
    ]
    return WordProblem(question, steps, monthly)


def generate_candle_stall(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    made = sampler.draw_count(40, 120, 5)
    cost = sampler.draw_cents(150, 375)
    unsold = sampler.draw_count(4, 18)
    price = sampler.draw_dollars(7, 14)
    stall = sampler.draw_dollars(25, 80, 5)
    materials = to_money(made * cost)
    spent = to_money(materials + stall)
    sold = to_count(made - unsold)
    takings = to_money(sold * price)
    profit = to_money(takings - spent)
    question = (
        f"{name} makes {made} candles at a cost of {cost} each and rents a stall for {stall}. All but {unsold} of the "
        f"candles sell, at {price} each. How many dollars of profit does {name} make?"
    )
    steps = [
        f"Making the candles costs {materials.equation}.",
        f"With the stall, {name} spends {spent.equation}.",
        f"{name} sells {sold.equation} candles.",
        f"The sales bring in {takings.equation}.",
        f"The profit is {profit.equation}.",
    ]
    return WordProblem(question, steps, profit)


def generate_sales_commission(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    base = sampler.draw_dollars(1400, 2600, 100)
    rate = sampler.draw_percent(3, 8, 1)
    sofas = sampler.draw_count(8, 26)
    price = sampler.draw_dollars(650, 1500, 50)
    sales = to_money(sofas * price)
    commission = to_money(sales * rate)
    pay = to_money(base + commission)
    question = (
        f"{name} works in a furniture store for {base} a month plus {rate} of sales. This month {name} sells {sofas} "
        f"sofas at {price} each. How many dollars does {name} earn this month?"
    )
    steps = [
        f"The sales come to {sales.equation}.",
        f"The commission is {commission.equation}.",
        f"{name} earns {pay.equation}.",
    ]
    return WordProblem(question, steps, pay)


def generate_monthly_budget(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    income = sampler.draw_dollars(2400, 5600, 100)
    for_rent = sampler.draw_percent(25, 40)
    for_food = sampler.draw_percent(10, 20)
    bills = sampler.draw_dollars(250, 700, 10)
    months = sampler.draw_count(3, 9)
    rent = to_money(income * for_rent)
    food = to_money(income * for_food)
    spent = to_money(rent + food + bills)
    monthly = to_money(income - spent)
    saved = to_money(monthly * months)
    question = (
        f"{name} takes home {income} a month. Rent takes {for_rent} of it, food takes {for_food}, and other bills are "
        f"{bills}. The rest is saved. How many dollars does {name} save in {months} months?"
    )
    steps = [
        f"The rent is {rent.equation}.",
        f"Food costs {food.equation}.",
        f"Monthly spending is {spent.equation}.",
        f"Each month {name} saves {monthly.equation}.",
        f"Over {months} months that makes {saved.equation}.",
    ]
    return WordProblem(question, steps, saved)


def generate_bottle_factory(sampler: ValueSampler) -> WordProblem:
    machines = sampler.draw_count(3, 8)
    hourly = sampler.draw_count(150, 450, 25)
    hours = sampler.draw_count(6, 12, 2)
    share = sampler.draw_percent(2, 6, 1)
    per_hour = to_count(machines * hourly)
    made = to_count(per_hour * hours)
    faulty = to_count(made * share)
    good = to_count(made - faulty)
    question = (
        f"A factory runs {machines} machines, each of which makes {hourly} bottles an hour. Inspectors reject {share} "
        f"of the bottles. How many bottles pass inspection in a shift of {hours} hours?"
    )
    steps = [
        f"The machines make {per_hour.equation} bottles an hour.",
        f"In a shift they make {made.equation} bottles.",
        f"The inspectors reject {faulty.equation} bottles.",
        f"So {good.equation} bottles pass.",
    ]
    return WordProblem(question, steps, good)


def generate_simple_interest(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    deposit = sampler.draw_dollars(1500, 12000, 250)
    rate = sampler.draw_percent(2, 7, 1)
    years = sampler.draw_count(3, 9)
    yearly = to_money(deposit * rate)
    interest = to_money(yearly * years)
    balance = to_money(deposit + interest)
    question = (
        f"{name} puts {deposit} into an account that pays {rate} simple interest a year. How many dollars are in the "
        f"account after {years} years?"
    )
    steps = [
        f"The interest for a year is {yearly.equation}.",
        f"Over {years} years it adds up to {interest.equation}.",
        f"The account then holds {balance.equation}.",
    ]
    return WordProblem(question, steps, balance)


def generate_club_fundraiser(sampler: ValueSampler) -> WordProblem:
    goal = sampler.draw_dollars(1500, 3000, 100)
    cars = sampler.draw_count(30, 75)
    wash_price = sampler.draw_dollars(8, 15)
    cakes = sampler.draw_count(20, 60)
    cake_price = sampler.draw_dollars(6, 14)
    members = sampler.draw_count(10, 25, 5)
    from_cars = to_money(cars * wash_price)
    from_cakes = to_money(cakes * cake_price)
    raised = to_money(from_cars + from_cakes)
    matched = to_money(raised * to_count(2))
    missing = to_money(goal - matched)
    per_member = to_money(missing / members)
    question = (
        f"A club needs {goal} for a tour. It washes {cars} cars at {wash_price} each and sells {cakes} cakes at "
        f"{cake_price} each, and a sponsor matches all that it raises. The {members} members share the remaining cost "
        "equally. How many dollars does each member pay?"
    )
    steps = [
        f"The car wash raises {from_cars.equation}.",
        f"The cakes raise {from_cakes.equation}.",
        f"Together that is {raised.equation}.",
        f"With the sponsor, the club has {matched.equation}.",
        f"It still needs {missing.equation}.",
        f"Each member pays {per_member.equation}.",
    ]
    return WordProblem(question, steps, per_member)


def generate_dog_walking(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    dogs = sampler.draw_count(3, 7)
    walks = sampler.draw_count(2, 5)
    fee = sampler.draw_cents(750, 1500, 50)
    weeks = sampler.draw_count(4, 10)
    weekly_walks = to_count(dogs * walks)
    weekly = to_money(weekly_walks * fee)
    total = to_money(weekly * weeks)
    question = (
        f"{name} looks after {dogs} dogs and walks each of them {walks} times a week, for {fee} a walk. How many "
        f"dollars does {name} earn in {weeks} weeks?"
    )
    steps = [
        f"{name} does {weekly_walks.equation} walks a week.",
        f"They pay {weekly.equation} a week.",
        f"In {weeks} weeks {name} earns {total.equation}.",
    ]
    return WordProblem(question, steps, total)


def generate_print_shop(sampler: ValueSampler) -> WordProblem:
    copies = sampler.draw_count(40, 200, 10)
    pages = sampler.draw_count(12, 48, 4)
    speed = sampler.draw_count(20, 40, 5)
    printers = sampler.draw_count(2, 4)
    setup = sampler.draw_count(10, 25, 5)
    job = to_count(copies * pages)
    together = to_count(speed * printers)
    printing = to_count(job / together)
    total = to_count(printing + setup)
    question = (
        f"A print shop must print {copies} copies of a booklet of {pages} pages. It has {printers} printers that each "
        f"print {speed} pages a minute. Setting up takes {setup} minutes. How many minutes does the whole job take?"
    )
    steps = [
        f"The job has {job.equation} pages.",
        f"Together the printers do {together.equation} pages a minute.",
        f"Printing takes {printing.equation} minutes.",
        f"With the setup, the job takes {total.equation} minutes.",
    ]
    return WordProblem(question, steps, total)


def generate_house_resale(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    bought = sampler.draw_dollars(140000, 260000, 5000)
    repairs = sampler.draw_dollars(12000, 45000, 500)
    sold = sampler.draw_dollars(240000, 360000, 5000)
    rate = sampler.draw_percent(2, 6, 1)
    invested = to_money(bought + repairs)
    fee = to_money(sold * rate)
    received = to_money(sold - fee)
    profit = to_money(received - invested)
    question = (
        f"{name} buys a house for {bought}, spends {repairs} on repairs, and sells it for {sold}. The agent keeps "
        f"{rate} of the selling price. How many dollars of profit does {name} make?"
    )
    steps = [
        f"The house and repairs cost {invested.equation}.",
        f"The agent keeps {fee.equation}.",
        f"{name} receives {received.equation} from the sale.",
        f"The profit is {profit.equation}.",
    ]
    return WordProblem(question, steps, profit)


def generate_newsletter_growth(sampler: ValueSampler) -> WordProblem:
    start = sampler.draw_count(1200, 9000, 200)
    growth = sampler.draw_percent(10, 45)
    left = sampler.draw_count(40, 260, 10)
    share = sampler.draw_percent(20, 60, 10)
    joined = to_count(start * growth)
    now = to_count(start + joined - left)
    opened = to_count(now * share)
    question = (
        f"A newsletter begins the year with {start} subscribers. New sign-ups during the year equal {growth} of that "
        f"number, and {left} people unsubscribe. The last issue of the year is opened by {share} of the subscribers. "
        "How many people open it?"
    )
    steps = [
        f"The number of new subscribers is {joined.equation}.",
        f"By the end of the year there are {now.equation} subscribers.",
        f"The last issue is opened by {opened.equation} people.",
    ]
    return WordProblem(question, steps, opened)


def generate_delivery_rounds(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    morning = sampler.draw_count(18, 45)
    afternoon = sampler.draw_count(12, 38)
    days = sampler.draw_count(4, 6)
    fee = sampler.draw_cents(125, 275)
    van = sampler.draw_dollars(60, 140, 5)
    daily = to_count(morning + afternoon)
    weekly = to_count(daily * days)
    earned = to_money(weekly * fee)
    kept = to_money(earned - van)
    question = (
        f"{name} delivers {morning} parcels each morning and {afternoon} each afternoon, {days} days a week, and is "
        f"paid {fee} a parcel. Renting the van costs {van} a week. How many dollars does {name} keep each week?"
    )
    steps = [
        f"{name} delivers {daily.equation} parcels a day.",
        f"That is {weekly.equation} parcels a week.",
        f"The parcels pay {earned.equation}.",
        f"After the van, {name} keeps {kept.equation}.",
    ]
    return WordProblem(question, steps, kept)
