"""Word problem templates about spending money."""

from cot_readout.data.builtin.quantities import ValueSampler, WordProblem, to_count, to_money


def generate_school_supplies(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    books = sampler.draw_count(3, 8)
    book_price = sampler.draw_cents(175, 450)
    pens = sampler.draw_count(2, 9)
    pen_price = sampler.draw_cents(60, 190, 10)
    paid = sampler.draw_dollars(30, 50, 10)
    for_books = to_money(books * book_price)
    for_pens = to_money(pens * pen_price)
    bill = to_money(for_books + for_pens)
    change = to_money(paid - bill)
    question = (
        f"{name} buys {books} notebooks at {book_price} each and {pens} pens at {pen_price} each, and hands over "
        f"{paid}. How many dollars of change does {name} get?"
    )
    steps = [
        f"The notebooks cost {for_books.equation}.",
        f"The pens cost {for_pens.equation}.",
        f"The bill is {bill.equation}.",
        f"The change is {change.equation}.",
    ]
    return WordProblem(question, steps, change)


def generate_coat_sale(sampler: ValueSampler) -> WordProblem:
    price = sampler.draw_dollars(80, 320, 20)
    discount_rate = sampler.draw_percent(10, 40)
    tax = sampler.draw_percent(5, 10, 1)
    discount = to_money(price * discount_rate)
    reduced = to_money(price - discount)
    added = to_money(reduced * tax)
    total = to_money(reduced + added)
    question = (
        f"A coat is priced at {price} and is on sale at {discount_rate} off. A sales tax of {tax} is added to the sale "
        "price. How many dollars does the coat cost in the end?"
    )
    steps = [
        f"The discount is {discount.equation}.",
        f"The sale price is {reduced.equation}.",
        f"The tax is {added.equation}.",
        f"In the end the coat costs {total.equation}.",
    ]
    return WordProblem(question, steps, total)


def generate_dinner_bill(sampler: ValueSampler) -> WordProblem:
    friends = sampler.draw_count(3, 6)
    food = sampler.draw_dollars(60, 170)
    drinks = sampler.draw_dollars(14, 48)
    tip_rate = sampler.draw_percent(10, 20)
    bill = to_money(food + drinks)
    tip = to_money(bill * tip_rate)
    total = to_money(bill + tip)
    per_friend = to_money(total / friends)
    question = (
        f"A group of {friends} friends spends {food} on food and {drinks} on drinks. They add a tip of {tip_rate} and "
        "split everything equally. How many dollars does each friend pay?"
    )
    steps = [
        f"The bill comes to {bill.equation}.",
        f"The tip is {tip.equation}.",
        f"With the tip they owe {total.equation}.",
        f"Each friend pays {per_friend.equation}.",
    ]
    return WordProblem(question, steps, per_friend)


def generate_car_loan(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    price = sampler.draw_dollars(12000, 36000, 600)
    down = sampler.draw_percent(10, 30)
    months = sampler.draw_count(24, 60, 12)
    deposit = to_money(price * down)
    owed = to_money(price - deposit)
    monthly = to_money(owed / months)
    question = (
        f"{name} buys a car for {price} and pays {down} of the price up front. The rest is paid in {months} equal "
        "monthly payments, with no interest. How many dollars is each payment?"
    )
    steps = [
        f"The payment up front is {deposit.equation}.",
        f"That leaves {owed.equation} to pay.",
        f"Each monthly payment is {monthly.equation}.",
    ]
    return WordProblem(question, steps, monthly)


def generate_museum_tickets(sampler: ValueSampler) -> WordProblem:
    adults = sampler.draw_count(2, 6)
    adult_price = sampler.draw_dollars(14, 26)
    children = sampler.draw_count(3, 9)
    child_price = sampler.draw_dollars(5, 12)
    coupon = sampler.draw_dollars(5, 20, 5)
    for_adults = to_money(adults * adult_price)
    for_children = to_money(children * child_price)
    total = to_money(for_adults + for_children - coupon)
    question = (
        f"Museum tickets cost {adult_price} for an adult and {child_price} for a child. A group of {adults} adults and "
        f"{children} children has a coupon for {coupon} off the total. How many dollars does the group pay?"
    )
    steps = [
        f"The adult tickets cost {for_adults.equation}.",
        f"The children's tickets cost {for_children.equation}.",
        f"With the coupon, the group pays {total.equation}.",
    ]
    return WordProblem(question, steps, total)


def generate_bike_savings(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    price = sampler.draw_dollars(240, 680, 5)
    saved = sampler.draw_dollars(35, 120, 5)
    gift = sampler.draw_dollars(20, 60, 10)
    weekly = sampler.draw_dollars(10, 30, 5)
    available = to_money(saved + gift)
    missing = to_money(price - available)
    weeks = to_count(missing / weekly)
    question = (
        f"{name} wants a bike that costs {price}, has saved {saved}, and gets {gift} as a birthday present. If {name} "
        f"saves {weekly} a week from now on, how many weeks will it take to afford the bike?"
    )
    steps = [
        f"With the present, {name} has {available.equation}.",
        f"Another {missing.equation} is needed.",
        f"Saving that takes {weeks.equation} weeks.",
    ]
    return WordProblem(question, steps, weeks)


def generate_gym_plans(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    visit_price = sampler.draw_dollars(7, 15)
    visits = sampler.draw_count(6, 14)
    fee = sampler.draw_dollars(29, 59, 5)
    joining = sampler.draw_dollars(25, 90, 5)
    months = sampler.draw_count(6, 12)
    monthly = to_money(visit_price * visits)
    by_visit = to_money(monthly * months)
    fees = to_money(fee * months)
    membership = to_money(fees + joining)
    saving = to_money(by_visit - membership)
    question = (
        f"A gym charges {visit_price} a visit. Members instead pay {joining} to join and then {fee} a month. {name} "
        f"plans to go {visits} times a month for {months} months. How many dollars would a membership save?"
    )
    steps = [
        f"Paying by the visit costs {monthly.equation} a month.",
        f"Over the whole time that is {by_visit.equation}.",
        f"The monthly membership fees add up to {fees.equation}.",
        f"With the joining fee, membership costs {membership.equation}.",
        f"So a membership saves {saving.equation}.",
    ]
    return WordProblem(question, steps, saving)


def generate_taxi_fare(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    base = sampler.draw_cents(250, 475)
    rate = sampler.draw_cents(160, 290, 10)
    miles = sampler.draw_count(4, 19)
    tip = sampler.draw_dollars(2, 7)
    distance = to_money(rate * miles)
    total = to_money(base + distance + tip)
    question = (
        f"A taxi charges {base} at the start and then {rate} a mile. {name} rides {miles} miles and tips {tip}. How "
        f"many dollars does {name} spend?"
    )
    steps = [f"The distance costs {distance.equation}.", f"In all, {name} spends {total.equation}."]
    return WordProblem(question, steps, total)


def generate_bulk_coffee(sampler: ValueSampler) -> WordProblem:
    bags = sampler.draw_count(6, 12, 2)
    bag_price = sampler.draw_cents(750, 1250)
    case_price = sampler.draw_dollars(45, 110)
    cases = sampler.draw_count(3, 9)
    loose = to_money(bags * bag_price)
    per_case = to_money(loose - case_price)
    saving = to_money(per_case * cases)
    question = (
        f"A cafe can buy coffee at {bag_price} a bag, or in cases of {bags} bags for {case_price} a case. How many "
        f"dollars does it save by buying {cases} cases instead of the same amount in loose bags?"
    )
    steps = [
        f"Bought loose, the bags in a case would cost {loose.equation}.",
        f"Each case saves {per_case.equation}.",
        f"The cafe saves {saving.equation} in all.",
    ]
    return WordProblem(question, steps, saving)


def generate_holiday_cost(sampler: ValueSampler) -> WordProblem:
    people = sampler.draw_count(3, 5)
    fare = sampler.draw_dollars(180, 640, 10)
    nights = sampler.draw_count(4, 10)
    room = sampler.draw_dollars(95, 240, 5)
    meals = sampler.draw_dollars(60, 140, 10)
    budget = sampler.draw_dollars(4000, 7500, 250)
    flights = to_money(people * fare)
    daily = to_money(room + meals)
    stay = to_money(daily * nights)
    total = to_money(flights + stay)
    left = to_money(budget - total)
    question = (
        f"A family of {people} has {budget} for a vacation of {nights} days. Flights cost {fare} a person. Each day "
        f"the family pays {room} for the hotel and {meals} for meals. How many dollars are left for other things?"
    )
    steps = [
        f"The flights cost {flights.equation}.",
        f"Each day costs {daily.equation}.",
        f"The stay costs {stay.equation}.",
        f"Flights and stay come to {total.equation}.",
        f"That leaves {left.equation}.",
    ]
    return WordProblem(question, steps, left)


def generate_fuel_cost(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    distance = sampler.draw_count(12, 45)
    days = sampler.draw_count(16, 22)
    mileage = sampler.draw_count(20, 40, 2)
    price = sampler.draw_cents(290, 440, 5)
    daily = to_count(distance * to_count(2))
    monthly = to_count(daily * days)
    gallons = to_count(monthly / mileage)
    cost = to_money(gallons * price)
    question = (
        f"{name} lives {distance} miles from work and drives there and back on {days} days a month. The car goes "
        f"{mileage} miles on a gallon, and gas costs {price} a gallon. How many dollars a month does {name} spend on "
        "gas for these trips?"
    )
    steps = [
        f"The round trip is {daily.equation} miles.",
        f"In a month that is {monthly.equation} miles.",
        f"The car uses {gallons.equation} gallons.",
        f"The gas costs {cost.equation}.",
    ]
    return WordProblem(question, steps, cost)


def generate_phone_bill(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    plan = sampler.draw_dollars(25, 55, 5)
    included = sampler.draw_count(5, 15, 5)
    used = sampler.draw_count(12, 28)
    extra = sampler.draw_cents(150, 475)
    over = to_count(used - included)
    charge = to_money(over * extra)
    bill = to_money(plan + charge)
    question = (
        f"A phone plan costs {plan} a month and includes {included} gigabytes of data. Each further gigabyte costs "
        f"{extra}. {name} uses {used} gigabytes this month. How many dollars is the bill?"
    )
    steps = [
        f"{name} goes over the plan by {over.equation} gigabytes.",
        f"The extra data costs {charge.equation}.",
        f"The bill is {bill.equation}.",
    ]
    return WordProblem(question, steps, bill)


def generate_market_fruit(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    pears = sampler.draw_tenths(15, 45, 10)
    pear_price = sampler.draw_cents(160, 320, 20)
    grapes = sampler.draw_count(2, 5)
    grape_price = sampler.draw_cents(275, 525)
    for_pears = to_money(pears * pear_price)
    for_grapes = to_money(grapes * grape_price)
    total = to_money(for_pears + for_grapes)
    question = (
        f"At the market, pears cost {pear_price} a pound and grapes cost {grape_price} a pound. {name} buys {pears} "
        f"pounds of pears and {grapes} pounds of grapes. How many dollars does the fruit cost?"
    )
    steps = [
        f"The pears cost {for_pears.equation}.",
        f"The grapes cost {for_grapes.equation}.",
        f"Together the fruit costs {total.equation}.",
    ]
    return WordProblem(question, steps, total)
